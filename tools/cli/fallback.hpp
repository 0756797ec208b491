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

// After a run, given what fall_back_to_emulator returned.
inline void announce_device(const std::string& reason, Report& report) {
  const std::string& device = runtime::device(runtime::ContextScope().ordinal()).name;
  announce_fallback(reason);
  progress("ran on {}", device);
  report.update({{"device", device}, {"emulated", runtime::driver().emulated}});
}

}  // namespace attnjit::cli
