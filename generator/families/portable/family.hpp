// The portable family: mma.sync, ldmatrix and cp.async where a GPU has them, from
// templates/portable/. It takes every valid call.
#pragma once

#include <string_view>

#include "generator/families/portable/resources.hpp"
#include "generator/select/kernel.hpp"

namespace attnjit::generator::portable {

inline constexpr std::string_view kFamily = "portable";

inline constexpr std::int64_t kLargestSize = 65536;

void judge_variant(const Variant& variant, Reasons& reasons);

Schedule default_schedule(const Variant& variant, int bucket);

Kernel kernel_of(const Variant& variant, const Schedule& schedule);

}  // namespace attnjit::generator::portable
