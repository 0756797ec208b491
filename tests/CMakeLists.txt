find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  FetchContent_Declare(Catch2 GIT_REPOSITORY https://github.com/catchorg/Catch2.git
                       GIT_TAG v2.13.10 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(Catch2)
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp support/*.cpp)
list(REMOVE_ITEM sources support/faulty_disk.cpp)
add_library(attnjit_test_cases OBJECT ${sources})
target_link_libraries(attnjit_test_cases PUBLIC attnjit_runtime attnjit::c Catch2::Catch2)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# The tests spend their time in the library, and Catch2's macros are slow to optimise.
target_compile_options(attnjit_test_cases PRIVATE -O0)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_compile_definitions(attnjit_test_cases PRIVATE ATTNJIT_CATCH2_V3)
endif()

# The linker keeps the first copy of each inline function. With the tests first, the float64
# reference would call their unoptimised copies of the standard library's.
add_executable(attnjit_tests $<TARGET_OBJECTS:attnjit_runtime>)
target_link_libraries(attnjit_tests PRIVATE attnjit_test_cases)
add_dependencies(attnjit_tests attnjit_emulator)

add_library(attnjit_faulty_disk MODULE support/faulty_disk.cpp)
target_link_libraries(attnjit_faulty_disk PRIVATE attnjit_options)

add_executable(attnjit_fuzz EXCLUDE_FROM_ALL fuzz/readers.cpp ../tools/cli/safetensors.cpp)
target_link_libraries(attnjit_fuzz PRIVATE attnjit_runtime -fsanitize=fuzzer)

# The slowest start first. The last test takes every other case that is not hidden.
set(others "~[.]")
foreach(tag random_custom random tangents general functions numerics diagonal masks sparse pair scores
            backward random_decode decode random_serving serving forward plan f32_out tuner c emulator
            dropout compile)
  add_test(NAME ${tag} COMMAND attnjit_tests [${tag}])
  string(APPEND others "~[${tag}]")
endforeach()
add_test(NAME others COMMAND attnjit_tests ${others})
