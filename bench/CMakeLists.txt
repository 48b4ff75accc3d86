add_executable(products products.cc)
target_link_libraries(products PRIVATE deps::dnnl fmt::fmt OpenMP::OpenMP_CXX)
