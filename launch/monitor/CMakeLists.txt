oarlock_part(monitor
  SOURCES
    job_stats.cc
    metrics_server.cc
    monitor.cc
    node_log.cc
    phase_timer.cc
    prometheus.cc
    tensorboard.cc
    trace.cc
  PUBLIC oarlock_coordinator oarlock_run
  PRIVATE Boost::headers)
