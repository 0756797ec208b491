add_subdirectory(emulator)

add_executable(attnjit_command cli/append.cpp cli/bench.cpp cli/cache_commands.cpp
               cli/call_flags.cpp cli/custom.cpp cli/doctor.cpp cli/kernel_commands.cpp cli/main.cpp
               cli/merge_parts.cpp cli/option_flags.cpp cli/output.cpp cli/run.cpp
               cli/safetensors.cpp cli/tune.cpp)
set_target_properties(attnjit_command PROPERTIES OUTPUT_NAME attnjit)
target_link_libraries(attnjit_command PRIVATE attnjit_runtime attnjit_reports attnjit_cli11)
add_dependencies(attnjit_command attnjit_emulator)
