# Finds every library, and names the Debian package of each one that is missing.

set(missing_packages "")

macro(require_package name debian)
  find_package(${name} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian})
  endif()
endmacro()

# Defines deps::NAME for a library whose CMake files are absent or, like oneDNN's, broken on
# Debian. An empty `library` means headers only.
macro(require_library name debian header library)
  add_library(deps::${name} INTERFACE IMPORTED)
  find_path(${name}_INCLUDE_DIR ${header})
  if(${name}_INCLUDE_DIR)
    target_include_directories(deps::${name} INTERFACE ${${name}_INCLUDE_DIR})
  else()
    list(APPEND missing_packages ${debian})
  endif()
  if(NOT "${library}" STREQUAL "")
    find_library(${name}_LIBRARY ${library})
    target_link_libraries(deps::${name} INTERFACE ${${name}_LIBRARY})
  endif()
endmacro()

find_package(Threads REQUIRED)
require_package(Boost libboost-dev 1.74)
# Its CMake file demands pkg-config, and OpenSSL, which we do not use.
require_package(CapnProto "capnproto libcapnp-dev libssl-dev pkgconf")
require_package(CLI11 libcli11-dev)
require_package(Eigen3 libeigen3-dev)
require_package(fmt libfmt-dev)
require_package(nlohmann_json nlohmann-json3-dev)
require_package(spdlog libspdlog-dev)
require_package(ZLIB zlib1g-dev)
require_library(archive libarchive-dev archive.h archive)
require_library(bz2 libbz2-dev bzlib.h bz2)
require_library(cppzmq cppzmq-dev zmq.hpp "")
require_library(curl libcurl4-openssl-dev curl/curl.h "")  # It is loaded when S3 is first used.
require_library(hwy libhwy-dev hwy/highway.h hwy)
require_library(lz4 liblz4-dev lz4frame.h lz4)
require_library(lzma liblzma-dev lzma.h lzma)
require_library(random123 librandom123-dev Random123/philox.h "")
require_library(simdjson libsimdjson-dev simdjson.h simdjson)
require_library(sodium libsodium-dev sodium.h sodium)
require_library(toml libtomlplusplus-dev toml++/toml.h tomlplusplus)
require_library(xxhash libxxhash-dev xxhash.h xxhash)
require_library(zmq libzmq3-dev zmq.h zmq)
require_library(zstd libzstd-dev zstd.h zstd)
target_compile_definitions(deps::toml INTERFACE TOML_HEADER_ONLY=0 TOML_SHARED_LIB=1)
# Kernels are built for AVX-512, AVX2 and plain code. More targets would only slow the build.
target_compile_definitions(deps::hwy INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL)")

if(OARLOCK_TESTS)
  require_package(GTest "libgtest-dev libgmock-dev")
  require_package(rapidcheck librapidcheck-dev)
endif()

if(OARLOCK_BENCH)
  require_package(OpenMP g++)
  require_library(dnnl libdnnl-dev dnnl.h dnnl)
endif()

if(missing_packages)
  list(JOIN missing_packages " " names)
  message(FATAL_ERROR "Libraries are missing. On Debian: apt-get install ${names}")
endif()
