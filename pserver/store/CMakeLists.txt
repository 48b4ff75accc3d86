oarlock_part(store
  SOURCES
    changed_rows.cc
    commit.cc
    optimizer.cc
    optimizer_kernels.cc
    snapshot.cc
    spill.cc
    step_sum.cc
    store.cc
    store_changes.cc
    store_devices.cc
    store_earlier.cc
    store_io.cc
    store_restore.cc
    store_spill.cc
  PUBLIC oarlock_formats oarlock_table
  PRIVATE deps::hwy)
