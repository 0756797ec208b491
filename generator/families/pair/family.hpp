// The pair family, from templates/pair/: small heads under a key mask, and a bias that many batch
// entries share, as protein models have them.
#pragma once

#include <string_view>

#include "generator/families/pair/resources.hpp"
#include "generator/select/kernel.hpp"

namespace attnjit::generator::pair {

inline constexpr std::string_view kFamily = "pair";

void judge_variant(const Variant& variant, Reasons& reasons);

Schedule default_schedule(const Variant& variant, int bucket);

Kernel kernel_of(const Variant& variant, const Schedule& schedule);

}  // namespace attnjit::generator::pair
