set(template_root ${PROJECT_SOURCE_DIR}/templates)
set(embed_script ${PROJECT_SOURCE_DIR}/cmake/EmbedTemplates.cmake)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_templates.cpp)
file(GLOB_RECURSE templates CONFIGURE_DEPENDS ${template_root}/*.cuh ${template_root}/*.h)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${template_root} -DOUTPUT=${embedded} -P ${embed_script}
  DEPENDS ${templates} ${embed_script}
  COMMENT "Embedding the kernel templates"
  VERBATIM)

add_library(attnjit_generator STATIC ${embedded} config.cpp family.cpp helpers.cpp hopper.cpp
            hopper_resources.cpp hopper_schedules.cpp kernel.cpp pass.cpp portable.cpp
            portable_resources.cpp portable_schedules.cpp schedule.cpp source_text.cpp variant.cpp
            wgmma.cpp)
target_include_directories(attnjit_generator PUBLIC include)
target_link_libraries(attnjit_generator PUBLIC attnjit_options attnjit_fmt attnjit_json)
