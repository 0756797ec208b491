find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  FetchContent_Declare(Catch2 GIT_REPOSITORY https://github.com/catchorg/Catch2.git
                       GIT_TAG v2.13.10 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(Catch2)
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp support/*.cpp)
list(REMOVE_ITEM sources support/faulty_disk.cpp)
add_executable(attnjit_tests ${sources})
target_link_libraries(attnjit_tests PRIVATE attnjit_runtime attnjit::c Catch2::Catch2)
add_dependencies(attnjit_tests attnjit_emulator)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# The tests spend their time in the library, and Catch2's macros are slow to optimise.
target_compile_options(attnjit_tests PRIVATE -O0)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_compile_definitions(attnjit_tests PRIVATE ATTNJIT_CATCH2_V3)
endif()

add_library(attnjit_faulty_disk MODULE support/faulty_disk.cpp)
target_link_libraries(attnjit_faulty_disk PRIVATE attnjit_options)

add_executable(attnjit_fuzz EXCLUDE_FROM_ALL fuzz/readers.cpp ../tools/cli/safetensors.cpp)
target_link_libraries(attnjit_fuzz PRIVATE attnjit_runtime -fsanitize=fuzzer)

# The slowest start first.
foreach(tag tuner random_custom random general pair scores masks sparse functions backward
            decode random_decode forward numerics diagonal f32_out dropout compile emulator plan c
            warm validation generator cache)
  add_test(NAME ${tag} COMMAND attnjit_tests [${tag}])
endforeach()
