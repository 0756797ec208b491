execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE arguments.cpp cache.cpp module.cpp
                    neighbourhood.cpp tuning.cpp)
target_link_libraries(_core PRIVATE attnjit_runtime attnjit_reports)

if(SKBUILD)
  install(TARGETS _core attnjit_emulator attnjit_command DESTINATION attnjit)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/examples/manifests DESTINATION attnjit)
  return()
endif()

# Lay the package out as the wheel does, so that PYTHONPATH=<build>/python imports it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/attnjit)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
add_custom_target(attnjit_package ALL
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/attnjit ${package}
  COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:attnjit_emulator>
          $<TARGET_FILE:attnjit_command> ${package}
  COMMENT "Laying out the Python package"
  VERBATIM)
add_dependencies(attnjit_package _core attnjit_emulator attnjit_command)
