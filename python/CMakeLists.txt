execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
# Before Python 3.12, nanobind ignores STABLE_ABI.
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE arguments.cpp cache.cpp
                    module.cpp neighbourhood.cpp tuning.cpp)
target_link_libraries(_core PRIVATE attnjit_runtime attnjit_reports)

# XLA's headers come with jaxlib, which is not imported, so that it needs none of its dependencies.
execute_process(COMMAND ${Python_EXECUTABLE} -c
                "import importlib.util as u; print(*u.find_spec('jaxlib').submodule_search_locations)"
                OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(jaxlib)
  target_sources(_core PRIVATE xla.cpp)
  add_library(attnjit_xla_headers INTERFACE)
  target_include_directories(attnjit_xla_headers SYSTEM INTERFACE ${jaxlib}/include)
  # They name fields after their types, which a pedantic GCC refuses even in a system header.
  target_compile_options(attnjit_xla_headers INTERFACE -Wno-pedantic)
  target_link_libraries(_core PRIVATE attnjit_xla_headers)
else()
  message(STATUS "jaxlib is not installed, so attnjit.jax will not work")
endif()

# What the package holds beside its Python files. The libraries look for the emulator beside
# themselves, and for NVIDIA's wheels one folder up. A wheel cannot hold symbolic links.
set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
install(TARGETS _core attnjit_emulator attnjit_command DESTINATION attnjit ${in_wheel})
install(TARGETS attnjit_c LIBRARY DESTINATION attnjit ${in_wheel} NAMELINK_SKIP)
install(PROGRAMS $<TARGET_FILE:attnjit> RENAME $<TARGET_SONAME_FILE_NAME:attnjit>
        DESTINATION attnjit ${in_wheel})
file(GENERATE OUTPUT linker_script CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:attnjit_c>)\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/linker_script RENAME libattnjit_c.so
        DESTINATION attnjit ${in_wheel})
set(headers ${PROJECT_SOURCE_DIR}/runtime/include/attnjit)
install(FILES ${headers}/attnjit.h ${headers}/export.hpp DESTINATION attnjit/include/attnjit
        ${in_wheel})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/examples/manifests DESTINATION attnjit ${in_wheel})

add_custom_target(attnjit_package ALL)
add_dependencies(attnjit_package _core attnjit_c attnjit_command)
if(NOT SKBUILD)
  # Lay the package out as the wheel does, so that PYTHONPATH=<build>/python imports it.
  add_custom_command(TARGET attnjit_package POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/attnjit attnjit
    COMMAND ${CMAKE_COMMAND} -DCMAKE_INSTALL_COMPONENT=wheel
            -DCMAKE_INSTALL_PREFIX=${CMAKE_CURRENT_BINARY_DIR} -P cmake_install.cmake
    COMMENT "Laying out the Python package"
    VERBATIM)
endif()
