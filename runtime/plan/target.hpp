// What kernels are generated for, where none has to run.
#pragma once

#include <string>

#include "generator/spec/variant.hpp"
#include "runtime/cuda/nvrtc_search.hpp"

namespace attnjit::runtime {

struct Target {
  generator::Architecture architecture = generator::kHopper;
  std::string gpu{};  // empty for any of the architecture
  int newest_nvrtc = kNewestNvrtc;
};

// The architecture that is named. For empty text, the current device, or sm_90a if there is none.
Target target_of(std::string_view architecture);

}  // namespace attnjit::runtime
