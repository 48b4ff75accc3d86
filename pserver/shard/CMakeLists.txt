oarlock_part(shard
  SOURCES
    async_shard.cc
    pieces.cc
    shard.cc
    shard_base.cc
  PUBLIC oarlock_store)
