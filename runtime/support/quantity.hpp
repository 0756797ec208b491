// Numbers with units, as users type them. A refusal starts with `name`.
#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace attnjit::runtime {

// Such as 4096, 500M, 1.5 GB or 2GiB, all in powers of 1024.
std::uint64_t parse_size(std::string_view name, std::string_view text);

// Such as 90s, 45min, 12h, 30d or 2w.
std::chrono::seconds parse_age(std::string_view name, std::string_view text);

}  // namespace attnjit::runtime
