#include "tools/emulator/instructions/tensor_core.hpp"

#include <algorithm>
#include <cmath>

namespace attnjit::emulator {
namespace {

using Floats = std::array<float, kStripWidth>;

// Sums of e4m3 products have this many fraction bits. The terms and the accumulator are cut to the
// last place of the largest among them, and the result to its own. `whole` has the uncut products.
void add_cut_products(Sums& sums, const Floats& whole, const Strip& left, std::size_t row,
                      const Strip& right) {
  constexpr int kFractionBits = 13;
  constexpr std::uint32_t kExponent = 0x7f800000;
  Floats largest;
  for (std::size_t i = 0; i < kStripWidth; ++i) largest[i] = std::abs(as_float(sums[i]));
  // A product counts with the sum of its factors' exponents.
  for (std::size_t k = 0; k < right.size(); ++k) {
    const float own = as_float(as_bits(left[k][row]) & kExponent);
    for (std::size_t i = 0; i < kStripWidth; ++i)
      largest[i] = std::max(largest[i], own * as_float(as_bits(right[k][i]) & kExponent));
  }
  Floats per_place;
  std::array<std::int32_t, kStripWidth> places{};
  for (std::size_t i = 0; i < kStripWidth; ++i) {
    if (const float sum = as_float(sums[i]) + whole[i]; !std::isfinite(sum)) {
      for (std::size_t j = 0; j < kStripWidth; ++j) sums[j] = as_bits(as_float(sums[j]) + whole[j]);
      return;
    }
    per_place[i] =
        (1 << kFractionBits) / as_float(as_bits(std::max(largest[i], 0x1p-99F)) & kExponent);
    places[i] = static_cast<std::int32_t>(as_float(sums[i]) * per_place[i]);
  }
  for (std::size_t k = 0; k < right.size(); ++k) {
    for (std::size_t i = 0; i < kStripWidth; ++i)
      places[i] += static_cast<std::int32_t>(left[k][row] * right[k][i] * per_place[i]);
  }
  for (std::size_t i = 0; i < kStripWidth; ++i)
    sums[i] = as_bits(static_cast<float>(places[i]) / per_place[i]) & ~0U << (23 - kFractionBits);
}

}  // namespace

Factors::Factors(Decoder& decoder) {
  constexpr std::array<std::string_view, 5> kNames{"f16", "bf16", "tf32", "e4m3", "s8"};
  const auto* const name = std::find_if(kNames.begin(), kNames.end(),
                                        [&](std::string_view each) { return decoder.take(each); });
  decoder.demand(name != kNames.end() && decoder.take(*name));
  type_ = static_cast<Kind>(name - kNames.begin());
}

void Factors::read(Strip& strip, const Lanes& words, std::size_t part) const {
  const std::size_t in_word = 4 / bytes();
  for (std::size_t lane = 0; lane < kWarpSize; ++lane) {
    for (std::size_t i = 0; i < in_word; ++i)
      strip[(4 * part + lane % 4) * in_word + i][lane / 4] = value(words[lane] >> 8 * bytes() * i);
  }
}

void Factors::add_products(Sums& sums, const Strip& left, std::size_t row, const Strip& right,
                           std::size_t depth) const {
  Floats whole{};  // exact for 32 products of integers
  for (std::size_t k = 0; k < depth; ++k) {
    for (std::size_t i = 0; i < kStripWidth; ++i) whole[i] += left[k][row] * right[k][i];
  }
  if (is_e4m3()) return add_cut_products(sums, whole, left, row, right);
  for (std::size_t i = 0; i < kStripWidth; ++i) {
    sums[i] = is_integer() ? sums[i] + static_cast<std::int32_t>(whole[i])
                           : as_bits(as_float(sums[i]) + whole[i]);
  }
}

}  // namespace attnjit::emulator
