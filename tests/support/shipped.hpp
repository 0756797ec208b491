// The calls that stand for the schedule table: every head size with each band, and six features,
// each on its own, with the two most common sizes.
#pragma once

#include <vector>

#include "generator/spec/variant.hpp"

namespace attnjit::testing {

inline std::vector<generator::Variant> plain_variants() {
  using generator::MaskKind;
  std::vector<generator::Variant> variants;
  for (const auto& [head, value] : {std::pair(64, 64), {128, 128}, {192, 128}, {256, 256}}) {
    variants.push_back({generator::kHopper, DType::bf16, head, value, MaskKind::causal});
    variants.push_back(
        {generator::kHopper, head == 128 ? DType::bf16 : DType::f16, head, value, MaskKind::none});
  }
  return variants;
}

inline std::vector<generator::Variant> featured_variants() {
  using generator::Variant;
  std::vector<Variant> variants;
  for (const int size : {64, 128}) {
    const auto add = [&]() -> Variant& {
      return variants.emplace_back(
          Variant{generator::kHopper, DType::bf16, size, size, generator::MaskKind::causal});
    };
    add().mask = generator::MaskKind::window;
    add().bias = generator::BiasKind::staged;
    for (const auto feature :
         {&Variant::ragged, &Variant::softcap, &Variant::alibi, &Variant::dropout})
      add().*feature = true;
  }
  return variants;
}

}  // namespace attnjit::testing
