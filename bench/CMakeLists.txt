add_executable(products products.cc)
target_link_libraries(products PRIVATE deps::dnnl fmt::fmt OpenMP::OpenMP_CXX)

add_executable(snapshot snapshot.cc)
target_link_libraries(snapshot PRIVATE oarlock_pserver)
