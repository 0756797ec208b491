// The Hopper family: TMA and wgmma, from templates/hopper/.
#pragma once

#include <string_view>

#include "generator/families/hopper/resources.hpp"
#include "generator/select/kernel.hpp"

namespace attnjit::generator::hopper {

inline constexpr std::string_view kFamily = "hopper";

void judge_variant(const Variant& variant, Reasons& reasons);

Schedule default_schedule(const Variant& variant, int bucket);

Kernel kernel_of(const Variant& variant, const Schedule& schedule);

}  // namespace attnjit::generator::hopper
