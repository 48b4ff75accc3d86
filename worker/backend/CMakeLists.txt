oarlock_part(backend
  SOURCES
    backend.cc
    binding.cc
    cpu_backend.cc
    device_context.cc
    exchange.cc
    feeds.cc
    gpu_backend.cc
    gradient.cc
    id_index.cc
    resident.cc
    unique_ids.cc
  PUBLIC oarlock_data oarlock_graph oarlock_protocol)
