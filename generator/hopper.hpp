// The Hopper family: TMA and wgmma, from templates/hopper/.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "generator/hopper_resources.hpp"
#include "generator/kernel.hpp"

namespace attnjit::generator::hopper {

inline constexpr std::string_view kFamily = "hopper";

// Each reason continues a sentence whose subject is the family.
std::vector<std::string> reasons_to_decline(const Variant& variant);

// Whether one kernel can hold both dK and dV.
constexpr bool fuses_dk_and_dv(const Variant& variant) {
  return variant.head_size + variant.value_size <= 256;
}

Kernel kernel_of(const Variant& variant, const Schedule& schedule);

}  // namespace attnjit::generator::hopper
