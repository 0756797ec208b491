// The floating-point formats, as bit patterns.
#pragma once

#include <bit>
#include <cstdint>

namespace attnjit::emulator {

inline float as_float(std::uint64_t bits) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
}

inline std::uint32_t as_bits(float value) { return std::bit_cast<std::uint32_t>(value); }

inline double as_double(std::uint64_t bits) { return std::bit_cast<double>(bits); }

inline std::uint64_t as_bits(double value) { return std::bit_cast<std::uint64_t>(value); }

inline constexpr std::uint32_t kTf32Bits = 0xffffe000;

enum class Half { f16, bf16 };

inline float widen(Half format, std::uint16_t bits) {
  if (format == Half::bf16) return as_float(std::uint32_t{bits} << 16);
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t shifted = (bits & 0x7fffU) << 13;
  if (shifted >= 0x7c00U << 13) return as_float(sign | 0x7f800000U | shifted);
  if (shifted < 0x400U << 13) return as_float(sign | as_bits(0x1p-24F * float(bits & 0x3ffU)));
  return as_float(sign | (shifted + (112U << 23)));
}

// Rounds to the nearest value, ties to even.
inline std::uint16_t narrow(Half format, float value) {
  const std::uint32_t sign = as_bits(value) >> 16 & 0x8000U;
  const std::uint32_t magnitude = as_bits(value) & 0x7fffffffU;
  const auto without_bits = [&](int count) {
    return (magnitude + (1U << (count - 1)) - 1 + (magnitude >> count & 1)) >> count;
  };
  if (magnitude > 0x7f800000U) return 0x7fff;
  if (format == Half::bf16) return sign | without_bits(16);
  if (magnitude >= as_bits(65520.F)) return sign | 0x7c00U;
  // Next to one half, floats are spaced as f16's subnormals are.
  if (magnitude < as_bits(0x1p-14F))
    return sign | (as_bits(as_float(magnitude) + .5F) - as_bits(.5F));
  return sign | (without_bits(13) - (112U << 10));
}

inline std::uint64_t narrow_pair(Half format, float low, float high) {
  return narrow(format, low) | std::uint64_t{narrow(format, high)} << 16;
}

}  // namespace attnjit::emulator
