oarlock_test(launch_test
  SOURCES coordinator_test.cc placement_test.cc
  LIBRARIES oarlock_coordinator)

oarlock_test(api_test SOURCES eigen_test.cc LIBRARIES oarlock::oarlock Eigen3::Eigen)
