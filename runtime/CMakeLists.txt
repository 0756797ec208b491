# With its internals, for the command, the Python module and the tests.
add_library(attnjit_runtime STATIC arguments.cpp backward.cpp call_description.cpp
            check_sequences.cpp compile_log.cpp device.cpp device_buffer.cpp dispatch.cpp driver.cpp
            dropout.cpp forward.cpp grid.cpp host.cpp kernel_store.cpp launch.cpp manifest.cpp
            memory_check.cpp merge.cpp nvrtc.cpp nvrtc_search.cpp pair_bias.cpp parallel.cpp
            passes.cpp pipeline.cpp plan.cpp prepare.cpp problem.cpp shape.cpp target.cpp
            tuning_file.cpp user_file.cpp view.cpp
            reference/expected.cpp reference/host_tensor.cpp reference/random_inputs.cpp
            reference/reference.cpp reference/scores.cpp reference/staged_call.cpp
            tuner/gpu_timer.cpp tuner/saved_timings.cpp tuner/search.cpp tuner/trial.cpp
            tuner/tune.cpp)
target_include_directories(attnjit_runtime PUBLIC include)
target_link_libraries(attnjit_runtime PUBLIC attnjit_generator attnjit_cache attnjit_cuda_headers
                      Threads::Threads ${CMAKE_DL_LIBS})
# A wheel is built in a temporary environment, whose NVRTC will be gone.
if(ATTNJIT_NVRTC_LIBRARY_DIR AND NOT SKBUILD)
  set_source_files_properties(nvrtc_search.cpp PROPERTIES COMPILE_DEFINITIONS
                              ATTNJIT_BUILD_NVRTC_DIRECTORY="${ATTNJIT_NVRTC_LIBRARY_DIR}")
endif()

# What applications link: libattnjit.so and the public headers alone.
add_library(attnjit SHARED $<TARGET_OBJECTS:attnjit_runtime>)
add_library(attnjit::attnjit ALIAS attnjit)
target_compile_features(attnjit INTERFACE cxx_std_20)
target_include_directories(attnjit INTERFACE include ${PROJECT_SOURCE_DIR}/generator/include)
target_link_libraries(attnjit PRIVATE attnjit_runtime)
# Structs grow between releases, so a program runs only with the release that it was compiled for.
set_target_properties(attnjit PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
