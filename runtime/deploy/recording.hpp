// The manifest of the calls that a running application makes.
#pragma once

#include "runtime/call/shape.hpp"
#include "runtime/plan/plan.hpp"

namespace attnjit::runtime {

// If calls are being recorded, adds this one unless the file covers it. A file that cannot take it
// costs a warning.
void record_call(const Attention& call, const Shape& shape, const Plan& plan,
                 generator::Stage stage);

// Likewise for a call of append_kv.
void record_append(const generator::Variant& variant);

}  // namespace attnjit::runtime
