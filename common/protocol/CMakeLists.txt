oarlock_part(protocol
  SOURCES
    messages.cc
  PUBLIC oarlock_core)
