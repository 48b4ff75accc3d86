oarlock_test(data_test
  SOURCES cache_test.cc csv_test.cc formats_test.cc sample_order_test.cc text_test.cc
  LIBRARIES oarlock_data ZLIB::ZLIB)
