# This also builds by itself, against an installed attnjit.
cmake_minimum_required(VERSION 3.22)
project(attnjit_examples C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(attnjit 0.1 REQUIRED)
endif()

add_executable(example_forward forward.cpp)
target_link_libraries(example_forward PRIVATE attnjit::attnjit)

add_executable(example_serve serve.c)
target_link_libraries(example_serve PRIVATE attnjit::c)

if(NOT PROJECT_IS_TOP_LEVEL)
  foreach(example example_forward example_serve)
    target_link_libraries(${example} PRIVATE attnjit_options)
    add_dependencies(${example} attnjit_emulator)
  endforeach()
endif()
