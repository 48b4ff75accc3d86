oarlock_part(http
  SOURCES
    exposition.cc
    http_server.cc
    token.cc
  PUBLIC oarlock_net
  PRIVATE Boost::headers deps::sodium)
# Beast is slow to optimize, and a request spends little of its time there.
target_compile_options(oarlock_http PRIVATE ${OARLOCK_COLD})
