add_library(oarlock_pserver STATIC
  optimizer.cc
  optimizer_kernels.cc
  shard.cc
  step_sum.cc
  store.cc
  store_io.cc
  table.cc)
target_link_libraries(oarlock_pserver PUBLIC oarlock_formats PRIVATE deps::hwy)
