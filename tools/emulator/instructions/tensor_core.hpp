// The arithmetic that mma.sync and wgmma share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {

inline constexpr std::size_t kStripWidth = 8;

// Eight rows of A, or columns of B, by depth.
using Strip = std::array<std::array<float, kStripWidth>, 32>;

// The bits of eight neighbours in a row of the accumulator.
using Sums = std::array<std::uint32_t, kStripWidth>;

// The type of both factors.
class Factors {
 public:
  // Takes the modifiers that name it.
  explicit Factors(Decoder& decoder);

  [[nodiscard]] std::size_t bytes() const { return type_ == tf32 ? 4 : type_ <= bf16 ? 2 : 1; }
  [[nodiscard]] bool is_f16() const { return type_ == f16; }
  [[nodiscard]] bool is_e4m3() const { return type_ == e4m3; }
  [[nodiscard]] bool is_integer() const { return type_ == s8; }
  [[nodiscard]] std::string_view sum_type() const { return is_integer() ? "s32" : "f32"; }

  // Of the element in the word's lowest bytes.
  [[nodiscard]] float value(std::uint64_t word) const {
    if (type_ <= bf16) return widen(type_ == f16 ? Half::f16 : Half::bf16, word);
    if (type_ == tf32) return as_float(word & kTf32Bits);
    return is_integer() ? static_cast<float>(static_cast<std::int8_t>(word)) : kE4m3.value(word);
  }

  // A register holds a word from each of eight rows, in the four lanes of that row's quad.
  void read(Strip& strip, const Lanes& words, std::size_t part) const;

  // sums += left's row times right's columns, to this depth
  void add_products(Sums& sums, const Strip& left, std::size_t row, const Strip& right,
                    std::size_t depth) const;

 private:
  enum Kind { f16, bf16, tf32, e4m3, s8 };

  Kind type_;
};

}  // namespace attnjit::emulator
