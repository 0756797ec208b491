// Which calls can have their products in 8 bits.
#pragma once

#include "generator/spec/reasons.hpp"
#include "generator/spec/schedule.hpp"

namespace attnjit::generator {

// For any such reason, a call in e4m3 is refused, and one that has the option stays in 16 bits.
void check_eight_bit_products(const Variant& variant, Reasons& reasons);

// What every family asks of such a kernel's schedule.
void check_eight_bit_schedule(const Variant& variant, const Schedule& schedule, Reasons& reasons);

// The columns of Q and K in a tile of 16-bit elements, which takes two bytes for one.
int halves_in_head(const Variant& variant);

// Zero unless the values come in slabs.
int value_slab_rows(const Variant& variant);

}  // namespace attnjit::generator
