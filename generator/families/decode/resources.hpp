// What a kernel of the decode family needs of a multiprocessor.
#pragma once

#include "generator/spec/occupancy.hpp"
#include "generator/spec/schedule.hpp"

namespace attnjit::generator::decode {

int stage_bytes(const Variant& variant, const Schedule& schedule);

BlockNeeds needs_of(const Variant& variant, const Schedule& schedule);

}  // namespace attnjit::generator::decode
