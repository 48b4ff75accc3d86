oarlock_part(run
  SOURCES
    call_log.cc
    coordinator_info.cc
    generations.cc
    idle_keys.cc
    interruption.cc
    job_source.cc
    monitor_files.cc
    prepare.cc
    privacy.cc
    resize.cc
    run_files.cc
    script_notes.cc
    setup.cc
    status.cc
    status_text.cc
    work_folder.cc
  PUBLIC oarlock_config oarlock_serving)
target_compile_options(oarlock_run PRIVATE ${OARLOCK_COLD})
# An Executor writes to the call log in every step.
set_source_files_properties(call_log.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
