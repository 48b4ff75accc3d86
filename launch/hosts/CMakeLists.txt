oarlock_part(hosts
  SOURCES
    agent.cc
    agent_cluster.cc
    children.cc
    environment.cc
    process_cluster.cc
    rendezvous.cc
    stand_in.cc
  PUBLIC oarlock_runtime)
target_compile_options(oarlock_hosts PRIVATE ${OARLOCK_COLD})
