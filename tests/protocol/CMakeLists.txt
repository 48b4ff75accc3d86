oarlock_test(protocol_test
  SOURCES cluster_test.cc coordinator_test.cc placement_test.cc shard_test.cc
  LIBRARIES oarlock_control)
