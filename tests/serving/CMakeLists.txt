oarlock_test(serving_test SOURCES model_test.cc LIBRARIES oarlock::serving Eigen3::Eigen)
target_compile_definitions(serving_test PRIVATE
  OARLOCK_FIXTURES="${PROJECT_SOURCE_DIR}/tests/e2e/fixtures")
