# The installed C++ library, for find_package(oarlock), and the installed command.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(oarlock_library SHARED)
add_library(oarlock::oarlock ALIAS oarlock_library)
get_property(parts GLOBAL PROPERTY OARLOCK_PARTS)
list(REMOVE_ITEM parts hosts commands)
foreach(part IN LISTS parts)
  target_sources(oarlock_library PRIVATE $<TARGET_OBJECTS:oarlock_${part}>)
endforeach()
target_link_libraries(oarlock_library PUBLIC fmt::fmt PRIVATE oarlock_api)
target_compile_features(oarlock_library PUBLIC cxx_std_20)
target_include_directories(oarlock_library INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}>"
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/oarlock>)
# Programs keep compiling from release to release, but must be built again.
set_target_properties(oarlock_library PROPERTIES
  OUTPUT_NAME oarlock EXPORT_NAME oarlock SOVERSION ${PROJECT_VERSION} LINKER_LANGUAGE CXX)

# These paths find the CUDA plug-in, in the build as after installing. A path that CMake had to
# rewrite would end in an empty entry, and libraries would be loaded from the current folder.
set_target_properties(oarlock PROPERTIES BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR};$ORIGIN/../lib")
set_target_properties(oarlock_library PROPERTIES BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(TARGET oarlock_cuda)
  set_target_properties(oarlock_cuda PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS oarlock_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(TARGETS oarlock)
install(TARGETS oarlock_library EXPORT oarlock-targets)
install(FILES include/oarlock/oarlock.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/oarlock)
# All that oarlock.h includes.
foreach(header
    common/core/error.h common/core/ids.h common/core/limits.h common/core/parameters.h
    common/core/random.h serving/model.h worker/data/row.h
    launch/api/session.h worker/graph/feed.h worker/graph/layers.h
    worker/graph/operator.h worker/graph/program.h worker/graph/types.h worker/data/idx_array.h
    worker/kernels/broadcast.h worker/kernels/kernels.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/oarlock/${folder})
endforeach()

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/oarlock)
write_basic_package_version_file(oarlock-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT oarlock-targets NAMESPACE oarlock:: DESTINATION ${config_folder})
install(FILES cmake/oarlock-config.cmake ${PROJECT_BINARY_DIR}/oarlock-config-version.cmake
  DESTINATION ${config_folder})
