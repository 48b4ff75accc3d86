set(storage_sources
  storage/aws_config.cc
  storage/aws_signature.cc
  storage/http_client.cc
  storage/late_writer.cc
  storage/lease.cc
  storage/local_storage.cc
  storage/object_names.cc
  storage/remote_file.cc
  storage/s3_client.cc
  storage/s3_storage.cc
  storage/storage.cc
  storage/xml.cc)
oarlock_part(core
  SOURCES
    buffer.cc
    control_group.cc
    file.cc
    file_reader.cc
    ids.cc
    instructions.cc
    layout.cc
    log.cc
    mapped_file.cc
    metrics.cc
    option_names.cc
    parameters.cc
    partial_file.cc
    paths.cc
    permissions.cc
    process.cc
    random.cc
    segment.cc
    slices.cc
    text.cc
    thread_pool.cc
    transient_folder.cc
    vector_math.cc
    ${storage_sources}
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE Boost::headers deps::curl deps::hwy deps::random123 deps::sodium deps::xxhash
    spdlog::spdlog ${CMAKE_DL_LIBS})
target_include_directories(oarlock_core PUBLIC ${PROJECT_SOURCE_DIR})
