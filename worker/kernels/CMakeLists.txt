oarlock_part(kernels
  SOURCES
    cpu/attention.cc
    cpu/axes.cc
    cpu/elementwise.cc
    cpu/gru.cc
    cpu/losses.cc
    cpu/matmul.cc
    cpu/pooling.cc
    cpu/portable_product.cc
    cpu/product.cc
    cpu/sparse_product.cc
    gpu/chain.cc
    gpu/gpu_kernels.cc
    gpu/lookups.cc
    gpu/narrow_layers.cc
    gpu/plugin.cc
    gpu/products.cc
    gpu/queue.cc
    gpu/staging.cc
    kernels.cc
  PUBLIC oarlock_core deps::random123
  PRIVATE deps::hwy Eigen3::Eigen ${CMAKE_DL_LIBS})

# A plug-in shares C++ types with its host, so the two compare a hash of the headers that hold them.
set(shared_headers ../../common/core/limits.h ../../common/core/normal.h
  ../../common/core/row_shape.h ../../common/core/update.h broadcast.h kernels.h
  gpu/attention.h gpu/axes.h
  gpu/bfloat16.h gpu/chain.h gpu/commit.h gpu/device.h gpu/index.h gpu/lists.h gpu/optimizer.h
  gpu/portable.h gpu/tables.h)
list(TRANSFORM shared_headers PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_headers})
set(hashes "")
foreach(header IN LISTS shared_headers)
  file(SHA1 ${header} hash)
  string(SHA1 hashes "${hashes}${hash}")
endforeach()
set(build_definition OARLOCK_GPU_BUILD="${hashes}")
set_source_files_properties(gpu/plugin.cc PROPERTIES COMPILE_DEFINITIONS ${build_definition})

add_library(oarlock_plugin_base INTERFACE)
target_compile_definitions(oarlock_plugin_base INTERFACE ${build_definition})
target_compile_options(oarlock_plugin_base INTERFACE -fvisibility=hidden)
target_include_directories(oarlock_plugin_base INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(oarlock_plugin_base INTERFACE deps::random123)
target_link_options(oarlock_plugin_base INTERFACE LINKER:--exclude-libs,ALL)

add_subdirectory(cuda)
