// Which calls the ordered backward, dkvq, is for.
#pragma once

#include "generator/spec/buckets.hpp"
#include "generator/spec/reasons.hpp"
#include "generator/spec/variant.hpp"

namespace attnjit::generator {

// What it cannot compute.
void check_ordered(const Variant& variant, Reasons& reasons);

bool can_order(const Variant& variant);

// Whether it beats the separate kernels at these lengths, given enough tiles.
bool gains_by_order(const Variant& variant, int bucket);

}  // namespace attnjit::generator
