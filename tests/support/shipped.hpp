// The calls that stand for the schedule table: every head size with each band, and six features,
// each on its own, with the two most common sizes.
#pragma once

#include <vector>

#include "generator/spec/variant.hpp"

namespace attnjit::testing {

inline std::vector<generator::Variant> plain_variants() {
  using generator::BandKind;
  std::vector<generator::Variant> variants;
  for (const auto& [head, value] : {std::pair(64, 64), {128, 128}, {192, 128}, {256, 256}}) {
    variants.push_back({generator::kHopper, DType::bf16, head, value, BandKind::causal});
    variants.push_back(
        {generator::kHopper, head == 128 ? DType::bf16 : DType::f16, head, value, BandKind::none});
  }
  return variants;
}

inline std::vector<generator::Variant> featured_variants() {
  using generator::Variant;
  std::vector<Variant> variants;
  for (const int size : {64, 128}) {
    const auto add = [&]() -> Variant& {
      return variants.emplace_back(
          Variant{generator::kHopper, DType::bf16, size, size, generator::BandKind::causal});
    };
    add().band = generator::BandKind::window;
    using enum generator::Feature;
    for (const auto feature : {staged_bias, ragged, softcap, alibi, dropout})
      add().features.set(feature);
  }
  return variants;
}

}  // namespace attnjit::testing
