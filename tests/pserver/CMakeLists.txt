oarlock_test(pserver_test
  SOURCES bounds_test.cc checkpoint_test.cc late_slices_test.cc optimizer_test.cc shard_test.cc
    snapshot_test.cc spill_test.cc table_test.cc
  LIBRARIES oarlock_shard oarlock_worker deps::hwy)
if(OARLOCK_SANITIZE)
  target_compile_definitions(pserver_test PRIVATE OARLOCK_SANITIZED)
endif()
