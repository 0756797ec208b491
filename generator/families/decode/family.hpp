// The decode family: the forward for few queries against many keys, from templates/decode/.
#pragma once

#include <string_view>

#include "generator/select/kernel.hpp"
#include "generator/spec/reasons.hpp"

namespace attnjit::generator::decode {

inline constexpr std::string_view kFamily = "decode";

// The workspace is sized before a schedule is known, so that has limits.
inline constexpr int kMostTileRows = 128;
inline constexpr int kFewestStageKeys = 16;

inline constexpr int kFewRows = 64;

void judge_variant(const Variant& variant, Reasons& reasons);

Schedule default_schedule(const Variant& variant, int bucket);

void judge_schedule(const Variant& variant, const Schedule& schedule, Reasons& reasons);

Kernel kernel_of(const Variant& variant, const Schedule& schedule);

// Each warp has block_n of them.
int stage_keys(const Schedule& schedule);

}  // namespace attnjit::generator::decode
