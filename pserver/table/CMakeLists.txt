oarlock_part(table
  SOURCES
    admission.cc
    evictor.cc
    scatter_reader.cc
    spill_file.cc
    spill_index.cc
    spilled_rows.cc
    spilled_snapshot.cc
    table.cc
    table_snapshot.cc
  PUBLIC oarlock_protocol)
