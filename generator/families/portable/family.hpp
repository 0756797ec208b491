// The portable family: mma.sync, ldmatrix and cp.async where a GPU has them, from
// templates/portable/. It takes every valid call.
#pragma once

#include "generator/families/portable/resources.hpp"
#include "generator/spec/family.hpp"

namespace attnjit::generator::portable {

extern const Family kFamily;

// Whether it has a dkv for sizes at which one warp cannot hold both gradients.
bool joins_wide_sums(const Variant& variant);

Schedule default_schedule(const Variant& variant, int bucket);

}  // namespace attnjit::generator::portable
