oarlock_part(runtime
  SOURCES
    child.cc
    column_changes.cc
    evaluator.cc
    links.cc
    local_cluster.cc
    mailbox.cc
    memory_limit.cc
    nodes.cc
    preparation.cc
    reading.cc
    run_disk.cc
    supervised_run.cc
    supervisor.cc
    warm_start.cc
  PUBLIC oarlock_monitor oarlock_server
  PRIVATE Boost::headers)
