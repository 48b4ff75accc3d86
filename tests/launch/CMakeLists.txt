oarlock_test(launch_test
  SOURCES coordinator_test.cc placement_test.cc resume_point_test.cc
  LIBRARIES oarlock_coordinator oarlock_run)
target_compile_definitions(launch_test PRIVATE
  OARLOCK_FIXTURES="${PROJECT_SOURCE_DIR}/tests/e2e/fixtures")

oarlock_test(api_test SOURCES eigen_test.cc LIBRARIES oarlock::oarlock Eigen3::Eigen)
