set(template_root ${PROJECT_SOURCE_DIR}/templates)
set(table ${CMAKE_CURRENT_SOURCE_DIR}/select/schedules.json)
set(embed_script ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
file(GLOB_RECURSE templates CONFIGURE_DEPENDS ${template_root}/*.cuh ${template_root}/*.h)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${template_root} -DTABLE=${table} -DOUTPUT=${embedded}
          -P ${embed_script}
  DEPENDS ${templates} ${table} ${embed_script}
  COMMENT "Embedding the kernel templates and the schedule table"
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(attnjit_generator STATIC ${embedded} ${sources})
# Generated data stays out of the batches, which clang-tidy reads.
set_source_files_properties(${embedded} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(attnjit_generator PUBLIC include)
target_link_libraries(attnjit_generator PUBLIC attnjit_options attnjit_fmt attnjit_json)
