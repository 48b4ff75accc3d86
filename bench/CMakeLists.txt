add_executable(products products.cc)
target_link_libraries(products PRIVATE deps::dnnl fmt::fmt OpenMP::OpenMP_CXX)

add_executable(bench_serving serving.cc)
target_link_libraries(bench_serving PRIVATE oarlock::oarlock)

add_executable(bench_exchange exchange.cc exchange_limits.cc ../worker/unique_ids.cc)
target_link_libraries(bench_exchange PRIVATE oarlock_pserver oarlock_net deps::cppzmq deps::zmq)

add_executable(bench_costs costs.cc)
target_link_libraries(bench_costs PRIVATE oarlock_control oarlock_net)
