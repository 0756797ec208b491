// The Hopper family's wide loops, in which two warpgroups share a tile of 64 rows and divide its
// sums.
#pragma once

#include "generator/emit/wgmma.hpp"
#include "generator/families/hopper/resources.hpp"

namespace attnjit::generator::hopper {

constexpr bool shares_tile(const Schedule& schedule) { return schedule.block_m == kGroupRows; }

// Whether the pass has a wide loop for this variant.
bool can_share_tile(const Variant& variant);

// Whether such a call is known to be faster in one, where the other loops could take it too.
bool gains_by_sharing(const Variant& variant);

// The rest are for those that it has.
Resources wide_resources(const Variant& variant, const Schedule& schedule);

void check_wide_schedule(const Variant& variant, const Schedule& schedule, Reasons& reasons);

Schedule fitted_wide(const Variant& variant, Schedule schedule);

Products wide_products(const Variant& variant, const Schedule& schedule);

void define_wide_sizes(Config& config, const Variant& variant, const Schedule& schedule);

}  // namespace attnjit::generator::hopper
