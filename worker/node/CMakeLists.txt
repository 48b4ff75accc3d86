oarlock_part(worker
  SOURCES
    client.cc
    divisor.cc
    given_gradient.cc
    trainer.cc
    worker.cc
  PUBLIC oarlock_backend)
