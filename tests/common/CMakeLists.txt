oarlock_test(common_test
  SOURCES message_framer_test.cc control_group_test.cc core_test.cc files_test.cc leftovers_test.cc
    net_test.cc table_rows_test.cc takeover_test.cc
  LIBRARIES oarlock_formats oarlock_net deps::cppzmq deps::hwy deps::zmq)
if(OARLOCK_SANITIZE)
  target_compile_definitions(common_test PRIVATE OARLOCK_SANITIZED)
endif()
