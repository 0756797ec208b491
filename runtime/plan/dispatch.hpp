// From a call to its plan, with the reasons if it gets none.
#pragma once

#include "runtime/call/problem.hpp"
#include "runtime/plan/plan.hpp"
#include "runtime/plan/variant_of.hpp"

namespace attnjit::runtime {

// A line for each tensor and option.
std::vector<std::string> inputs_of(Attention call);

generator::Overrides overrides_of(const Attention& call);

// Throws std::invalid_argument, with the nearest family's reasons and the inputs, if none serves
// the pass.
void require_family(const Attention& call, const generator::Variant& variant, generator::Pass pass,
                    std::string_view forced);

inline void require_family(const Attention& call, const generator::Variant& variant,
                           generator::Pass pass) {
  require_family(call, variant, pass, forced_family(call));
}

// Likewise. If a family serves dq, one serves each pass of the backward.
Plan plan_of(const Attention& call, const Shape& shape, Layout layout, const ContextScope& context,
             generator::Pass pass = generator::Pass::forward);

// For a call whose outputs and pointers may be left out.
Plan plan_of(const Attention& call, const ContextScope& context,
             generator::Pass pass = generator::Pass::forward);

// Nothing if a family serves the pass. Otherwise the nearest one's reasons. It compiles nothing.
std::vector<std::string> reasons_to_refuse(const Attention& call, const ContextScope& context,
                                           generator::Pass pass);

Explanation explanation_of(const Attention& call, const generator::Variant& variant,
                           const generator::Kernel& kernel, const Image& cubin);

}  // namespace attnjit::runtime
