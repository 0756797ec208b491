// What arithmetic and conversions do to a floating-point result.
#pragma once

#include <cmath>
#include <limits>

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {

// Runs an action with the host rounding as "rz", "rm" or "rp" says. Any other leaves it as it is.
Action with_rounding(std::string_view rounding, Action action);

template <class Float>
Float flushed(bool flush, Float value) {
  return flush && std::abs(value) < std::numeric_limits<Float>::min()
             ? std::copysign(Float{0}, value)
             : value;
}

// NaN becomes zero.
template <class Float>
Float saturated(Float value) {
  return value > 1 ? 1 : value > 0 ? value : 0;
}

inline std::uint32_t result_bits(float value) {
  return std::isnan(value) ? 0x7fffffff : as_bits(value);
}

}  // namespace attnjit::emulator
