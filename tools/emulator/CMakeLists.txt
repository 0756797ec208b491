file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(attnjit_emulator MODULE ${sources})
target_link_libraries(attnjit_emulator PRIVATE attnjit_options attnjit_fmt attnjit_cuda_headers)
