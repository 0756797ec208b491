// Which calls the ordered backward, dkvq, is for.
#pragma once

#include "generator/spec/reasons.hpp"
#include "generator/spec/variant.hpp"

namespace attnjit::generator {

// What it cannot compute.
void check_ordered(const Variant& variant, Reasons& reasons);

bool can_order(const Variant& variant);

// Whether it beats the separate kernels where the shorter side is so long, given enough tiles.
bool gains_by_order(const Variant& variant, std::int64_t length);

}  // namespace attnjit::generator
