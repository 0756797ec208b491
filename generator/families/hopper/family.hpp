// The Hopper family: TMA and wgmma, from templates/hopper/.
#pragma once

#include "generator/families/hopper/resources.hpp"
#include "generator/spec/family.hpp"

namespace attnjit::generator::hopper {

extern const Family kFamily;

Schedule default_schedule(const Variant& variant, int bucket);

}  // namespace attnjit::generator::hopper
