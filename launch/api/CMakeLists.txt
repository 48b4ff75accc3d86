oarlock_part(api
  SOURCES
    cluster_link.cc
    cluster_service.cc
    launched_run.cc
    local_link.cc
    local_service.cc
    resumption.cc
    save_folder.cc
    script_job.cc
    session.cc
    start.cc
  PUBLIC oarlock_runtime)
