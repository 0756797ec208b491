// Commands that must run a kernel use the emulator where there is no GPU.
#pragma once

#include <cstdlib>
#include <string>

#include "runtime/cuda/device.hpp"
#include "runtime/support/process.hpp"
#include "tools/cli/output.hpp"

namespace attnjit::cli {

// Returns why the emulator was chosen, if it was.
inline std::string fall_back_to_emulator() {
  if (!runtime::environment("ATTNJIT_EMULATE").empty()) return {};
  std::string reason = runtime::why_no_gpu();
  if (!reason.empty()) setenv("ATTNJIT_EMULATE", generator::name_of(generator::kHopper).c_str(), 1);
  return reason;
}

inline void announce_fallback(const std::string& reason) {
  if (!reason.empty()) progress("no GPU ({}), so the emulator runs kernels on the CPU", reason);
}

}  // namespace attnjit::cli
