oarlock_part(models
  SOURCES
    models.cc
  PUBLIC oarlock_data oarlock_graph)
