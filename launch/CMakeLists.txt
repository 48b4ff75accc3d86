add_library(oarlock_control STATIC
  control/coordinator.cc
  control/copies.cc
  control/dealer.cc
  control/feeder.cc
  control/halting.cc
  control/placement.cc
  control/recovery.cc
  control/resizing.cc
  control/roster.cc
  control/scripts.cc
  control/server.cc
  control/worker.cc)
target_link_libraries(oarlock_control PUBLIC oarlock_pserver oarlock_worker)

add_library(oarlock_launch STATIC
  cluster/agent.cc
  cluster/agent_cluster.cc
  cluster/child.cc
  cluster/children.cc
  cluster/environment.cc
  cluster/links.cc
  cluster/local_cluster.cc
  cluster/mailbox.cc
  cluster/meeting.cc
  cluster/memory_limit.cc
  cluster/nodes.cc
  cluster/process_cluster.cc
  cluster/run_disk.cc
  cluster/stand_in.cc
  cluster/supervisor.cc
  job/data_section.cc
  job/job.cc
  job/job_file.cc
  job/model_section.cc
  job/optimizers.cc
  job/settings.cc
  job/tables.cc
  job/watching.cc
  log.cc
  run/call_log.cc
  run/checkpoint_folder.cc
  run/contact.cc
  run/generations.cc
  run/history.cc
  run/idle_keys.cc
  run/interruption.cc
  run/job_source.cc
  ../common/formats/evaluation_options.cc
  ../common/formats/run_file.cc
  ../worker/data/reading_keys.cc
  run/prepare.cc
  run/privacy.cc
  run/resize.cc
  run/run_files.cc
  run/run_lock.cc
  run/saved_model.cc
  run/script_notes.cc
  run/setup.cc
  run/status.cc
  run/status_text.cc
  run/watch_files.cc
  script/cluster_link.cc
  script/local_link.cc
  script/script_job.cc
  script/stored_weights.cc
  serving/model.cc
  serving/open_model.cc
  serving/row_scorer.cc
  serving/samples.cc
  session/cluster_service.cc
  session/launched_run.cc
  session/local_service.cc
  session/resumption.cc
  session/save_folder.cc
  session/session.cc
  session/start.cc
  training/column_changes.cc
  training/evaluator.cc
  training/origin.cc
  training/preparation.cc
  training/reading.cc
  training/supervised_run.cc
  watch/evaluations.cc
  watch/figures.cc
  watch/meter.cc
  watch/metrics_server.cc
  watch/node_log.cc
  watch/prometheus.cc
  watch/tensorboard.cc
  watch/trace.cc
  watch/watcher.cc)
target_link_libraries(oarlock_launch
  PUBLIC oarlock_control oarlock_net
  PRIVATE Boost::headers deps::toml spdlog::spdlog)

add_library(oarlock_commands STATIC
  commands/check.cc
  commands/command_line.cc
  commands/hosts.cc
  commands/inspect.cc
  commands/launch.cc
  commands/node.cc
  commands/out_file.cc
  commands/output.cc
  commands/scale.cc
  commands/score.cc
  commands/train.cc)
target_link_libraries(oarlock_commands PUBLIC oarlock_launch PRIVATE CLI11::CLI11)

# No time is spent here, and these libraries take long to optimize.
foreach(target oarlock_launch oarlock_commands)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-Og>)
endforeach()
set_source_files_properties(script/script_job.cc watch/meter.cc PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
set_source_files_properties(commands/command_line.cc PROPERTIES
  COMPILE_DEFINITIONS OARLOCK_VERSION="${PROJECT_VERSION}")

add_executable(oarlock main.cc)
target_link_libraries(oarlock PRIVATE oarlock_commands)
if(TARGET oarlock_cuda)
  add_dependencies(oarlock oarlock_cuda)
endif()
