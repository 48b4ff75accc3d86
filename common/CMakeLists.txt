add_library(oarlock_core STATIC
  core/buffer.cc
  core/file.cc
  core/ids.cc
  core/random.cc
  core/text.cc
  core/thread_pool.cc)
target_include_directories(oarlock_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(oarlock_core
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE deps::hwy deps::random123 deps::xxhash)
