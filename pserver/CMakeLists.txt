add_subdirectory(table)
add_subdirectory(store)
add_subdirectory(shard)
add_subdirectory(node)
