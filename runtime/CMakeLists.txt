# With its internals, for the command, the Python module and the tests.
add_library(attnjit_runtime STATIC arguments.cpp backward.cpp backward_scratch.cpp block_views.cpp
            build_blocks.cpp cache_contents.cpp cache_settings.cpp call_description.cpp
            check_sequences.cpp common_keys.cpp compile_log.cpp coverage.cpp decode.cpp device.cpp
            device_buffer.cpp dispatch.cpp draw_mask.cpp driver.cpp dropout.cpp fork_guard.cpp
            forward.cpp function_views.cpp grid.cpp host.cpp host_lists.cpp kernel_store.cpp
            manifest.cpp manifest_entry.cpp manifest_fields.cpp memory_check.cpp merge.cpp nvrtc.cpp
            nvrtc_search.cpp overlap.cpp pair_bias.cpp parallel.cpp passes.cpp picture.cpp
            pipeline.cpp plan.cpp prepare.cpp problem.cpp quantity.cpp queue.cpp read_back.cpp
            recording.cpp restored_statistics.cpp runs.cpp shape.cpp shape_variant.cpp target.cpp
            tuning_file.cpp user_file.cpp view.cpp warm.cpp reference/device_functions.cpp
            reference/expected.cpp reference/host_tensor.cpp reference/random_inputs.cpp
            reference/reference.cpp reference/scores.cpp reference/staged_call.cpp
            tuner/gpu_timer.cpp tuner/saved_timings.cpp tuner/search.cpp tuner/trial.cpp
            tuner/tune.cpp)
target_include_directories(attnjit_runtime PUBLIC include)
target_link_libraries(attnjit_runtime PUBLIC attnjit_generator attnjit_cache attnjit_cuda_headers
                      Threads::Threads ${CMAKE_DL_LIBS})
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(attnjit_runtime PRIVATE ATTNJIT_LIBRARIES_FROM_COMMAND="${libraries}")
# A wheel is built in a temporary environment, whose NVRTC will be gone.
if(ATTNJIT_NVRTC_LIBRARY_DIR AND NOT SKBUILD)
  set_source_files_properties(nvrtc_search.cpp PROPERTIES COMPILE_DEFINITIONS
                              ATTNJIT_BUILD_NVRTC_DIRECTORY="${ATTNJIT_NVRTC_LIBRARY_DIR}")
endif()

set(public_headers ${CMAKE_CURRENT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/generator/include)
add_library(attnjit_reports STATIC reports.cpp)
target_include_directories(attnjit_reports PUBLIC ${public_headers})
target_link_libraries(attnjit_reports PUBLIC attnjit_options attnjit_json)

# What applications link: libattnjit.so and the public headers alone.
add_library(attnjit SHARED $<TARGET_OBJECTS:attnjit_runtime>)
add_library(attnjit::attnjit ALIAS attnjit)
target_compile_features(attnjit INTERFACE cxx_std_20)
target_link_libraries(attnjit PRIVATE attnjit_runtime)
# Structs grow between releases, so a program runs only with the release that it was compiled for.
set_target_properties(attnjit PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# A library of its own, because its structs carry their size and so its soname never changes.
add_library(attnjit_c SHARED c/functions.cpp c/structs.cpp)
add_library(attnjit::c ALIAS attnjit_c)
target_link_libraries(attnjit_c PRIVATE attnjit attnjit_reports attnjit_fmt)
set_target_properties(attnjit_c PROPERTIES EXPORT_NAME c SOVERSION 1 INSTALL_RPATH $ORIGIN)

foreach(library attnjit attnjit_c)
  target_include_directories(${library} INTERFACE "$<BUILD_INTERFACE:${public_headers}>")
  target_link_options(${library} PRIVATE
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endforeach()
