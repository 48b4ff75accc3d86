add_library(oarlock_core STATIC
  core/buffer.cc
  core/file.cc
  core/file_reader.cc
  core/ids.cc
  core/instructions.cc
  core/layout.cc
  core/mapped_file.cc
  core/metrics.cc
  core/parameters.cc
  core/process.cc
  core/permissions.cc
  core/random.cc
  core/segment.cc
  core/slices.cc
  core/text.cc
  core/thread_pool.cc
  core/vector_math.cc
  protocol/messages.cc)
target_include_directories(oarlock_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(oarlock_core
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE deps::hwy deps::random123 deps::xxhash)

add_library(oarlock_formats STATIC
  formats/bundle.cc
  formats/checkpoint.cc
  formats/export.cc
  formats/manifest.cc
  formats/safetensors.cc)
target_link_libraries(oarlock_formats PUBLIC oarlock_core PRIVATE deps::xxhash)

set(CAPNPC_SRC_PREFIX ${PROJECT_SOURCE_DIR}/proto)
set(CAPNPC_OUTPUT_DIR ${PROJECT_BINARY_DIR}/proto)
file(MAKE_DIRECTORY ${CAPNPC_OUTPUT_DIR})
capnp_generate_cpp(wire_sources wire_headers ${PROJECT_SOURCE_DIR}/proto/wire.capnp)

add_library(oarlock_net STATIC
  net/address.cc
  net/carrier.cc
  net/codec.cc
  net/gate.cc
  net/key.cc
  net/payload.cc
  net/shared_memory.cc
  net/socket.cc
  ${wire_sources})
target_include_directories(oarlock_net SYSTEM PRIVATE ${CAPNPC_OUTPUT_DIR})
target_link_libraries(oarlock_net
  PUBLIC oarlock_core
  PRIVATE CapnProto::capnp deps::cppzmq deps::sodium deps::zmq)
