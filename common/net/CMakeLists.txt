set(CAPNPC_SRC_PREFIX ${PROJECT_SOURCE_DIR}/proto)
set(CAPNPC_OUTPUT_DIR ${PROJECT_BINARY_DIR}/proto)
file(MAKE_DIRECTORY ${CAPNPC_OUTPUT_DIR})
capnp_generate_cpp(wire_sources wire_headers ${PROJECT_SOURCE_DIR}/proto/wire.capnp)

oarlock_part(net
  SOURCES
    address.cc
    authenticator.cc
    decode.cc
    encode.cc
    key.cc
    message_framer.cc
    payload.cc
    shared_memory.cc
    socket.cc
    ${wire_sources}
  PUBLIC oarlock_protocol
  PRIVATE CapnProto::capnp deps::cppzmq deps::sodium deps::zmq)
target_include_directories(oarlock_net SYSTEM PRIVATE ${CAPNPC_OUTPUT_DIR})
