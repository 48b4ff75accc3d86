oarlock_part(monitor
  SOURCES
    evaluations.cc
    figures.cc
    meter.cc
    metrics_server.cc
    node_log.cc
    prometheus.cc
    tensorboard.cc
    trace.cc
    watcher.cc
  PUBLIC oarlock_coordinator oarlock_run
  PRIVATE Boost::headers)
