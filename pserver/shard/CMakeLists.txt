oarlock_part(shard
  SOURCES
    async_shard.cc
    gradient_buckets.cc
    late_slices.cc
    lockstep_barrier.cc
    score_window.cc
    shard.cc
    shard_base.cc
  PUBLIC oarlock_store)
