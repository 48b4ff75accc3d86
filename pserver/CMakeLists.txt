add_library(oarlock_pserver STATIC
  admission.cc
  async_shard.cc
  evictor.cc
  optimizer.cc
  optimizer_kernels.cc
  pieces.cc
  shard.cc
  shard_base.cc
  snapshot.cc
  step_sum.cc
  store.cc
  store_io.cc
  table.cc
  table_snapshot.cc)
target_link_libraries(oarlock_pserver PUBLIC oarlock_formats PRIVATE deps::hwy)
