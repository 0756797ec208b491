// What a kernel of the serving family needs of a multiprocessor.
#pragma once

#include "generator/families/hopper/resources.hpp"

namespace attnjit::generator::serving {

bool is_wide(const Variant& variant);

// Of the output, that a warpgroup holds.
int own_columns(const Variant& variant);

hopper::Resources resources_of(const Variant& variant, const Schedule& schedule);

// Of a consumer's thread.
int least_registers(const Variant& variant, const Schedule& schedule);

}  // namespace attnjit::generator::serving
