#include "tools/emulator/instructions/rounding.hpp"

#include <cfenv>

namespace attnjit::emulator {

Action with_rounding(std::string_view rounding, Action action) {
  if (rounding != "rz" && rounding != "rm" && rounding != "rp") return action;
  const int mode = rounding == "rz" ? FE_TOWARDZERO : rounding == "rm" ? FE_DOWNWARD : FE_UPWARD;
  return [mode, action = std::move(action)](Warp& warp, LaneMask lanes) {
    std::fesetround(mode);
    const Outcome outcome = action(warp, lanes);
    std::fesetround(FE_TONEAREST);
    return outcome;
  };
}

}  // namespace attnjit::emulator
