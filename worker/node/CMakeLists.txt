oarlock_part(worker
  SOURCES
    batch_loader.cc
    client.cc
    delayed_steps.cc
    divisor.cc
    external_gradient.cc
    external_lookups.cc
    negatives.cc
    row_scores.cc
    trainer.cc
    training_rows.cc
    worker.cc
  PUBLIC oarlock_backend)
