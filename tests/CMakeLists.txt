include(GoogleTest)

add_library(oarlock_test_support INTERFACE)
target_link_libraries(oarlock_test_support INTERFACE oarlock_core GTest::gmock_main rapidcheck)
# Test bodies are mostly macros: optimizing them costs much build time and saves no run time.
target_compile_options(oarlock_test_support INTERFACE -O0)

# oarlock_test(NAME SOURCES ... LIBRARIES ...)
function(oarlock_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE oarlock_test_support ${arg_LIBRARIES})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST
    PROPERTIES LABELS ${name} TIMEOUT 300 ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()

add_subdirectory(common)
add_subdirectory(pserver)
add_subdirectory(worker)
add_subdirectory(serving)
add_subdirectory(launch)
add_subdirectory(sim)
add_subdirectory(fuzz)
