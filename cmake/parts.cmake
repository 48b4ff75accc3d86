# Each folder of the product is one static library, called a part. docs/development.md has their
# order, which is that in which they are added.

# oarlock_part(NAME SOURCES ... PUBLIC ... PRIVATE ...) defines oarlock_NAME.
function(oarlock_part name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  foreach(library IN LISTS arg_PUBLIC arg_PRIVATE)
    if(library MATCHES "^oarlock_" AND NOT TARGET ${library})
      message(FATAL_ERROR "oarlock_${name} links ${library}, which comes later")
    endif()
  endforeach()
  add_library(oarlock_${name} STATIC ${arg_SOURCES})
  target_link_libraries(oarlock_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  set_property(GLOBAL APPEND PROPERTY OARLOCK_PARTS ${name})
endfunction()

# For code that is on no step's or request's path. It takes long to optimize, and gains nothing.
set(OARLOCK_COLD $<$<CONFIG:Release>:-Og>)
