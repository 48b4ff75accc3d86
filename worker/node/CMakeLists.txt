oarlock_part(worker
  SOURCES
    client.cc
    divisor.cc
    external_gradient.cc
    trainer.cc
    worker.cc
  PUBLIC oarlock_backend)
