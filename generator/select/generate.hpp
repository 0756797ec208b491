// From a variant to a kernel: its family, its schedule and its source.
#pragma once

#include "generator/spec/family.hpp"

namespace attnjit::generator {

struct Choice {
  const Family& family;
  Schedule schedule;
};

// The default, with the overrides. Throws std::invalid_argument, with the reasons, when no family
// can serve the variant or the overrides do not fit.
Choice choose_schedule(const Variant& variant, int bucket, const Overrides& overrides);

// Likewise.
Kernel generate(const Variant& variant, int bucket, const Overrides& overrides);

}  // namespace attnjit::generator
