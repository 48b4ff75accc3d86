oarlock_part(table
  SOURCES
    admission.cc
    evictor.cc
    table.cc
    table_snapshot.cc
  PUBLIC oarlock_protocol)
