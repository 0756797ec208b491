add_library(attnjit_emulator MODULE barriers.cpp contexts.cpp driver_api.cpp function_parser.cpp
            global_memory.cpp launch.cpp machine.cpp module_scope.cpp ptx.cpp running_warp.cpp
            shared_memory.cpp source_places.cpp tensor_map.cpp tokens.cpp variable.cpp
            instructions/atomic.cpp instructions/barrier.cpp instructions/bits.cpp
            instructions/carry.cpp instructions/convert.cpp instructions/copy.cpp
            instructions/decoder.cpp instructions/float.cpp instructions/integer.cpp
            instructions/mma.cpp instructions/move.cpp instructions/rounding.cpp
            instructions/tma.cpp instructions/warp.cpp instructions/wgmma.cpp)
target_link_libraries(attnjit_emulator PRIVATE attnjit_options attnjit_fmt attnjit_cuda_headers)
