find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  FetchContent_Declare(Catch2 GIT_REPOSITORY https://github.com/catchorg/Catch2.git
                       GIT_TAG v2.13.10 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(Catch2)
endif()

add_executable(attnjit_tests
  support/main.cpp support/attention.cpp support/custom.cpp support/decode.cpp
  support/random_call.cpp support/random_schedule.cpp
  generator/generator_test.cpp generator/table_test.cpp
  cache/cache_test.cpp
  emulator/emulator_test.cpp emulator/scalar_code_test.cpp
  runtime/backward_test.cpp runtime/c_test.cpp runtime/compile_test.cpp runtime/context_test.cpp
  runtime/decode_test.cpp runtime/diagonal_test.cpp runtime/dropout_test.cpp
  runtime/f32_out_test.cpp runtime/forward_test.cpp
  runtime/function_test.cpp runtime/general_test.cpp runtime/mask_test.cpp
  runtime/numerics_test.cpp runtime/pair_test.cpp runtime/plan_test.cpp runtime/random_test.cpp
  runtime/score_test.cpp runtime/sparse_test.cpp runtime/tuner_test.cpp runtime/validation_test.cpp
  runtime/warm_test.cpp
  runtime/broken_sequence_test.cpp runtime/overlap_test.cpp)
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
