add_library(oarlock_launch STATIC
  cluster/child.cc
  cluster/coordinator.cc
  cluster/local_cluster.cc
  cluster/mailbox.cc
  cluster/nodes.cc
  cluster/process_cluster.cc
  cluster/supervisor.cc
  commands/command_line.cc
  commands/inspect.cc
  commands/output.cc
  commands/score.cc
  commands/train.cc
  job/job.cc
  job/job_file.cc
  job/settings.cc
  log.cc
  run/checkpoint_folder.cc
  run/prepare.cc
  run/run_lock.cc
  run/saved_model.cc
  run/setup.cc
  run/status.cc)
target_link_libraries(oarlock_launch
  PUBLIC oarlock_net oarlock_pserver oarlock_worker
  PRIVATE Boost::headers CLI11::CLI11 deps::toml spdlog::spdlog)
# Nothing here is on a step's path, and its libraries take long to optimize.
target_compile_options(oarlock_launch PRIVATE $<$<CONFIG:Release>:-Og>)
set_source_files_properties(commands/command_line.cc PROPERTIES
  COMPILE_DEFINITIONS OARLOCK_VERSION="${PROJECT_VERSION}")

add_executable(oarlock main.cc)
target_link_libraries(oarlock PRIVATE oarlock_launch)
