add_subdirectory(emulator)

add_library(attnjit_reference STATIC reference/expected.cpp reference/host_tensor.cpp
            reference/reference.cpp reference/scores.cpp reference/staged_call.cpp)
target_link_libraries(attnjit_reference PUBLIC attnjit_runtime)

add_executable(attnjit_command cli/bench.cpp cli/call_options.cpp cli/doctor.cpp cli/gpu_timer.cpp
               cli/kernel_commands.cpp cli/main.cpp cli/merge_parts.cpp cli/output.cpp cli/run.cpp
               cli/safetensors.cpp)
set_target_properties(attnjit_command PROPERTIES OUTPUT_NAME attnjit)
target_link_libraries(attnjit_command PRIVATE attnjit_reference attnjit_cli11)
add_dependencies(attnjit_command attnjit_emulator)
