add_library(oarlock_data STATIC
  build_cache.cc
  cache_file.cc
  column_settings.cc
  columns.cc
  csv_head.cc
  csv_reader.cc
  dataset.cc
  fields.cc
  fit.cc
  idx_reader.cc
  input_file.cc
  labels.cc
  libsvm_reader.cc
  numbers.cc
  record_reader.cc
  rows.cc
  rows_json.cc
  sample_order.cc
  schema.cc
  table_encoder.cc
  table_reader.cc
  text_file.cc
  text_reader.cc
  tokens.cc)
target_link_libraries(oarlock_data PUBLIC oarlock_core PRIVATE deps::xxhash ZLIB::ZLIB)
# At -O2, GCC 12 does not vectorize loops of unknown length.
set_source_files_properties(record_reader.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
