# Defines attnjit_cuda_headers, from a toolkit or from NVIDIA's wheels. Nothing of CUDA is linked.
# Run as a script, it only succeeds or fails, which tells tools/build whether there is a toolkit.
cmake_policy(VERSION 3.22)
set(roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH})
find_program(ATTNJIT_NVCC nvcc)
if(ATTNJIT_NVCC)
  get_filename_component(nvcc_directory ${ATTNJIT_NVCC} DIRECTORY)
  list(APPEND roots ${nvcc_directory}/..)
endif()
list(APPEND roots /usr/local/cuda)

set(wheel_roots)
if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(*nvidia.__path__, sep=';')"
                  OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  foreach(folder IN LISTS wheels)
    list(APPEND wheel_roots ${folder}/cuda_runtime ${folder}/cuda_nvrtc ${folder}/cu13)
  endforeach()
endif()

# A toolkit older than 12.0 lacks the calls that we use, and is passed over.
set(usable_roots)
foreach(root IN LISTS roots wheel_roots ITEMS /usr)
  set(version "12000")
  if(EXISTS ${root}/include/cuda.h)
    file(STRINGS ${root}/include/cuda.h version REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9]+" version "${version}")
  endif()
  if(version GREATER_EQUAL 12000)
    list(APPEND usable_roots ${root})
  endif()
endforeach()

find_path(ATTNJIT_CUDA_INCLUDE_DIR cudaTypedefs.h PATHS ${usable_roots} PATH_SUFFIXES include
          NO_DEFAULT_PATH)
find_path(ATTNJIT_NVRTC_INCLUDE_DIR nvrtc.h PATHS ${usable_roots} PATH_SUFFIXES include
          NO_DEFAULT_PATH)
find_path(ATTNJIT_NVRTC_LIBRARY_DIR NAMES libnvrtc.so.13 libnvrtc.so.12 PATHS ${usable_roots}
          PATH_SUFFIXES lib64 lib NO_DEFAULT_PATH)
if(NOT ATTNJIT_CUDA_INCLUDE_DIR OR NOT ATTNJIT_NVRTC_INCLUDE_DIR)
  message(FATAL_ERROR "The headers of CUDA 12.0 or later were not found. Run tools/build, which "
                      "installs them, or set CUDAToolkit_ROOT.")
endif()
if(CMAKE_SCRIPT_MODE_FILE)
  return()
endif()

add_library(attnjit_cuda_headers INTERFACE)
target_include_directories(attnjit_cuda_headers SYSTEM INTERFACE ${ATTNJIT_CUDA_INCLUDE_DIR}
                           ${ATTNJIT_NVRTC_INCLUDE_DIR})
