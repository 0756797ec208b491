// The pair family, from templates/pair/: small heads under a key mask, and a bias that many batch
// entries share, as protein models have them.
#pragma once

#include "generator/families/pair/resources.hpp"
#include "generator/spec/family.hpp"

namespace attnjit::generator::pair {

extern const Family kFamily;

}  // namespace attnjit::generator::pair
