#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/call/view.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::runtime {

// All the memory that a view spans. It may be the host's; if not, this waits for the stream.
std::string read_bytes(const View& view, CUstream stream);

// Likewise, for a view of i32.
std::vector<std::int32_t> read_numbers(const View& view, CUstream stream);

}  // namespace attnjit::runtime
