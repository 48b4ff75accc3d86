oarlock_part(server
  SOURCES
    feeder.cc
    server.cc
  PUBLIC oarlock_shard)
