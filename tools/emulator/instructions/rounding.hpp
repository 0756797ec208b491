// What arithmetic and conversions do to a floating-point result.
#pragma once

#include <cfenv>
#include <cfloat>
#include <cmath>

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {

// Runs an action with the host rounding as "rz", "rm" or "rp" says. Any other leaves it as it is.
inline Action with_rounding(std::string_view rounding, Action action) {
  if (rounding != "rz" && rounding != "rm" && rounding != "rp") return action;
  const int mode = rounding == "rz" ? FE_TOWARDZERO : rounding == "rm" ? FE_DOWNWARD : FE_UPWARD;
  return [mode, action = std::move(action)](Warp& warp, LaneMask lanes) {
    std::fesetround(mode);
    const Outcome outcome = action(warp, lanes);
    std::fesetround(FE_TONEAREST);
    return outcome;
  };
}

inline float flushed(bool flush, float value) {
  return flush && std::abs(value) < FLT_MIN ? std::copysign(0.F, value) : value;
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
