oarlock_part(coordinator
  SOURCES
    coordinator.cc
    copies.cc
    dealer.cc
    halting.cc
    placement.cc
    recovery.cc
    resizing.cc
    roster.cc
    scripts.cc
  PUBLIC oarlock_protocol)
