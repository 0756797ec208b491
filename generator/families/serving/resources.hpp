// What a kernel of the serving family needs of a multiprocessor.
#pragma once

#include "generator/families/hopper/resources.hpp"

namespace attnjit::generator::serving {

bool is_wide(const Variant& variant);

// A second warpgroup helps to widen quantised keys, where the registers allow.
int producer_warps(const Variant& variant, const Schedule& schedule);

// Of a wide head's queries, that never pass through shared memory.
int held_columns(const Variant& variant, const Schedule& schedule);

hopper::Resources resources_of(const Variant& variant, const Schedule& schedule);

// Of a consumer's thread.
int least_registers(const Variant& variant, const Schedule& schedule);

}  // namespace attnjit::generator::serving
