add_subdirectory(core)
add_subdirectory(formats)
add_subdirectory(protocol)
add_subdirectory(net)
