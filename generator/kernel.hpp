// From a variant to a kernel: its family, its schedule and its source.
#pragma once

#include <string>
#include <string_view>

#include "generator/schedule.hpp"
#include "generator/variant.hpp"

namespace attnjit::generator {

struct Kernel {
  Variant variant;
  std::string_view family;
  Schedule schedule{};  // helpers have none
  std::string entry_point;
  int threads = 0;
  int shared_bytes = 0;
  std::string source{};
};

// A caller's overrides. Empty text leaves the choice to the generator.
struct Overrides {
  std::string_view family;
  std::string_view schedule;
};

// Throws std::invalid_argument, with every reason, when no family can serve the variant. It is
// cheap enough for every call.
void require_family(const Variant& variant);

// Throws likewise, and also when the overrides do not fit.
Kernel generate(const Variant& variant, int bucket, const Overrides& overrides);

}  // namespace attnjit::generator
