oarlock_part(commands
  SOURCES
    check.cc
    column_report.cc
    command_line.cc
    hosts.cc
    inspect.cc
    launch.cc
    node.cc
    out_file.cc
    output.cc
    retrieve.cc
    scale.cc
    score.cc
    scoring.cc
    serve.cc
    spill_estimate.cc
    train.cc
  PUBLIC oarlock_hosts oarlock_serve
  PRIVATE CLI11::CLI11)
target_compile_options(oarlock_commands PRIVATE ${OARLOCK_COLD})
# `predict` formats every row's scores.
set_source_files_properties(score.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
set_source_files_properties(command_line.cc PROPERTIES
  COMPILE_DEFINITIONS OARLOCK_VERSION="${PROJECT_VERSION}")

add_executable(oarlock main.cc)
target_link_libraries(oarlock PRIVATE oarlock_commands)
if(TARGET oarlock_cuda)
  add_dependencies(oarlock oarlock_cuda)
endif()
