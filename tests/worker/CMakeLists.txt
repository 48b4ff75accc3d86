oarlock_test(worker_test
  SOURCES graph_test.cc kernels_test.cc operators_test.cc reference_kernels.cc trial.cc
  LIBRARIES oarlock_worker deps::hwy Eigen3::Eigen)
# Unoptimized, Eigen is too slow even for a reference.
set_source_files_properties(reference_kernels.cc PROPERTIES COMPILE_OPTIONS -O1)
