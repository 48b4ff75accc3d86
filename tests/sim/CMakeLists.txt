add_library(oarlock_sim STATIC
  job.cc job_coordinator.cc job_workers.cc large.cc lockstep.cc lockstep_script.cc model.cc
  simulation.cc world.cc)
target_link_libraries(oarlock_sim PUBLIC oarlock_coordinator oarlock_server oarlock_worker)

add_executable(simulate main.cc)
target_link_libraries(simulate PRIVATE oarlock_sim)

oarlock_test(simulation_test
  SOURCES cluster_test.cc faulty_storage.cc notes_test.cc simulation_test.cc storage_test.cc
    transcript_test.cc
  LIBRARIES oarlock_online oarlock_sim)
target_compile_definitions(simulation_test PRIVATE
  OARLOCK_TRANSCRIPTS="${CMAKE_CURRENT_SOURCE_DIR}/transcripts")
