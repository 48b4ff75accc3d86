add_subdirectory(data)

add_library(oarlock_kernels STATIC
  kernels/cpu/axes.cc
  kernels/cpu/elementwise.cc
  kernels/cpu/gru.cc
  kernels/cpu/losses.cc
  kernels/cpu/matmul.cc
  kernels/cpu/pooling.cc)
target_link_libraries(oarlock_kernels
  PUBLIC oarlock_core
  PRIVATE deps::dnnl deps::hwy ${OpenMP_CXX_LIBRARIES})

add_library(oarlock_worker STATIC
  auc.cc
  binding.cc
  client.cc
  feeds.cc
  gradient.cc
  graph/executor.cc
  graph/layers.cc
  graph/memory_plan.cc
  graph/minimize.cc
  graph/operator.cc
  graph/ops/arithmetic.cc
  graph/ops/dense.cc
  graph/ops/gru.cc
  graph/ops/losses.cc
  graph/ops/matmul.cc
  graph/ops/reduce.cc
  graph/ops/shape.cc
  graph/ops/sparse.cc
  graph/program.cc
  graph/program_json.cc
  id_index.cc
  idx_array.cc
  models/models.cc
  scorer.cc
  slice_runner.cc
  stored_parameters.cc
  trainer.cc)
target_link_libraries(oarlock_worker PUBLIC oarlock_data oarlock_formats oarlock_kernels)
