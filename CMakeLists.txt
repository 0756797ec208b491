cmake_minimum_required(VERSION 3.22)
project(attnjit VERSION 0.1.0 LANGUAGES CXX)

option(ATTNJIT_BUILD_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(ATTNJIT_INSTALL "Add the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(ATTNJIT_BUILD_PYTHON "Build the Python package into <build>/python" OFF)
option(ATTNJIT_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
if(ATTNJIT_BUILD_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
               ${SKBUILD_SABI_COMPONENT})
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The runtime looks for the emulator beside itself.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/CudaHeaders.cmake)

# What all of the project's own code shares. Internal headers are included by their full path.
add_library(attnjit_options INTERFACE)
# The headers that NVRTC reads too include each other from the root of the templates.
target_include_directories(attnjit_options INTERFACE ${PROJECT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/templates)
target_compile_definitions(attnjit_options INTERFACE ATTNJIT_VERSION="${PROJECT_VERSION}")
target_compile_options(attnjit_options INTERFACE -Wall -Wextra -Wpedantic
                       $<$<BOOL:${ATTNJIT_WARNINGS_AS_ERRORS}>:-Werror>)

add_subdirectory(generator)
add_subdirectory(cache)
add_subdirectory(runtime)
add_subdirectory(tools)
if(ATTNJIT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(ATTNJIT_INSTALL AND NOT SKBUILD)
  include(cmake/Install.cmake)
endif()
if(ATTNJIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
