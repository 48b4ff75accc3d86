cmake_minimum_required(VERSION 3.25)
project(wide LANGUAGES CXX)

if(NOT TARGET oarlock::oarlock)
  find_package(oarlock REQUIRED)
endif()

add_executable(wide wide.cc)
target_link_libraries(wide PRIVATE oarlock::oarlock)
