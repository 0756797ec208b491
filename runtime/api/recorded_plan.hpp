// The plan of an application's own call, which ATTNJIT_RECORD adds to a manifest.
#pragma once

#include "runtime/deploy/recording.hpp"
#include "runtime/plan/dispatch.hpp"

namespace attnjit::runtime {

inline Plan recorded_plan(const Attention& call, const Shape& shape, Layout layout,
                          const ContextScope& context, generator::Pass pass) {
  Plan plan = plan_of(call, shape, layout, context, pass);
  record_call(call, shape, plan, stage_of(pass));
  return plan;
}

}  // namespace attnjit::runtime
