// The family's JVP and double backward.
#pragma once

#include "generator/spec/reasons.hpp"
#include "generator/spec/tangents.hpp"

namespace attnjit::generator::portable {

void check_tangent_sizes(const Variant& variant, Reasons& reasons);

int tangent_shared_bytes(const Variant& variant, const Schedule& schedule, bool epilogue_buffers);

// It has yet to be cut down to fit.
Schedule tangent_schedule(const Variant& variant);

}  // namespace attnjit::generator::portable
