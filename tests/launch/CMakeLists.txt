oarlock_test(launch_test
  SOURCES coordinator_test.cc placement_test.cc
  LIBRARIES oarlock_coordinator)
