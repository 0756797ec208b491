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

# This one calls the driver itself. With no library to link to, it is only compiled.
find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cuda_driver)
  add_executable(example_decode decode.c)
  target_link_libraries(example_decode PRIVATE attnjit::c CUDA::cuda_driver)
elseif(NOT PROJECT_IS_TOP_LEVEL)
  add_library(example_decode OBJECT decode.c)
  target_link_libraries(example_decode PRIVATE attnjit::c attnjit_cuda_headers)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  foreach(example example_forward example_serve example_decode)
    target_link_libraries(${example} PRIVATE attnjit_options)
    add_dependencies(${example} attnjit_emulator)
  endforeach()
endif()
