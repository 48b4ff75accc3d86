oarlock_part(server
  SOURCES
    resync_source.cc
    server.cc
  PUBLIC oarlock_shard)
