oarlock_part(protocol
  SOURCES
    messages.cc
    notes.cc
  PUBLIC oarlock_core)
