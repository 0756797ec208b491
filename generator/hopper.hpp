// The Hopper family: TMA and wgmma, from templates/hopper/.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "generator/kernel.hpp"

namespace attnjit::generator::hopper {

inline constexpr std::string_view kFamily = "hopper";

// A TMA box is this wide, and as tall as a key block or as one warpgroup's queries.
inline constexpr int kBoxColumns = 64;
inline constexpr int kGroupRows = 64;

// Each reason continues a sentence whose subject is the family, or the schedule.
std::vector<std::string> reasons_to_decline(const Variant& variant);
std::vector<std::string> reasons_to_decline(const Variant& variant, const Schedule& schedule);

Kernel forward_kernel(const Variant& variant, const Schedule& schedule);

}  // namespace attnjit::generator::hopper
