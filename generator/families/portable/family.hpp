// The portable family: mma.sync, ldmatrix and cp.async where a GPU has them, from
// templates/portable/. It takes every valid call.
#pragma once

#include "generator/families/portable/resources.hpp"
#include "generator/spec/family.hpp"

namespace attnjit::generator::portable {

extern const Family kFamily;

Schedule default_schedule(const Variant& variant, int bucket);

}  // namespace attnjit::generator::portable
