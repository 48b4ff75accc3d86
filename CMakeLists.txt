cmake_minimum_required(VERSION 3.25)
# C is only for Cap'n Proto, whose CMake file probes for libatomic with it.
project(oarlock VERSION 0.1.0 LANGUAGES C CXX)

option(OARLOCK_TESTS "Build the tests" OFF)
option(OARLOCK_BENCH "Build the benchmarks" OFF)
option(OARLOCK_FUZZ "Build the libFuzzer targets, with clang" OFF)
option(OARLOCK_PYTHON "Build the Python module; pip sets this" OFF)
option(OARLOCK_CUDA "Build the CUDA plug-in, if nvcc is found" ON)
option(OARLOCK_WERROR "Treat warnings as errors" OFF)
set(OARLOCK_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Where dlopen finds the CUDA plug-in.
set(CMAKE_BUILD_RPATH "$ORIGIN/../lib;$ORIGIN/lib")

# A multiply and add that the compiler fuses in one place and not in another would change bits.
add_compile_options(-ffp-contract=off -fno-semantic-interposition)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(OARLOCK_WERROR)
  add_compile_options(-Werror)
endif()
if(OARLOCK_SANITIZE)
  add_compile_options(-fsanitize=${OARLOCK_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${OARLOCK_SANITIZE})
endif()

# With paths relative to the source, wheels and other checkouts reuse the main build's objects.
find_program(OARLOCK_CCACHE ccache)
if(OARLOCK_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${OARLOCK_CCACHE})
endif()

include(cmake/dependencies.cmake)

add_subdirectory(common)
add_subdirectory(pserver)
add_subdirectory(worker)
add_subdirectory(launch)
include(cmake/library.cmake)

if(OARLOCK_PYTHON)
  add_subdirectory(python)
endif()

if(OARLOCK_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples/wide)
elseif(OARLOCK_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(OARLOCK_BENCH)
  add_subdirectory(bench)
endif()
