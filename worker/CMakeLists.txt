add_subdirectory(data)
add_subdirectory(kernels)

add_library(oarlock_worker STATIC
  auc.cc
  backend.cc
  binding.cc
  client.cc
  cpu_backend.cc
  feeds.cc
  gpu/exchange.cc
  gpu/gpu_backend.cc
  gpu/lane.cc
  gpu/resident.cc
  gradient.cc
  graph/executor.cc
  graph/fetcher.cc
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
  stored_parameters.cc
  trainer.cc)
target_link_libraries(oarlock_worker PUBLIC oarlock_data oarlock_formats oarlock_kernels)
