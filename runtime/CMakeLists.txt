# With its internals, for the command, the Python module and the tests.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX "^c/|^api/reports")
add_library(attnjit_runtime STATIC ${sources})
target_include_directories(attnjit_runtime PUBLIC include)
target_link_libraries(attnjit_runtime PUBLIC attnjit_generator attnjit_cache attnjit_cuda_headers
                      Threads::Threads ${CMAKE_DL_LIBS})
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(attnjit_runtime PRIVATE ATTNJIT_LIBRARIES_FROM_COMMAND="${libraries}")
# A wheel is built in a temporary environment, whose NVRTC will be gone.
if(ATTNJIT_NVRTC_LIBRARY_DIR AND NOT SKBUILD)
  set_source_files_properties(cuda/nvrtc_search.cpp PROPERTIES COMPILE_DEFINITIONS
                              ATTNJIT_BUILD_NVRTC_DIRECTORY="${ATTNJIT_NVRTC_LIBRARY_DIR}")
endif()

set(public_headers ${CMAKE_CURRENT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/generator/include)
add_library(attnjit_reports STATIC api/reports.cpp)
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
add_library(attnjit_c SHARED c/functions.cpp c/neighbourhood.cpp c/structs.cpp)
add_library(attnjit::c ALIAS attnjit_c)
target_link_libraries(attnjit_c PRIVATE attnjit attnjit_reports attnjit_fmt)
set_target_properties(attnjit_c PROPERTIES EXPORT_NAME c SOVERSION 1 INSTALL_RPATH $ORIGIN)

foreach(library attnjit attnjit_c)
  target_include_directories(${library} INTERFACE "$<BUILD_INTERFACE:${public_headers}>")
  target_link_options(${library} PRIVATE
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endforeach()
