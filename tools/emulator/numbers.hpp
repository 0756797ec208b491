// The floating-point formats, as bit patterns.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace attnjit::emulator {

inline float as_float(std::uint64_t bits) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
}

inline std::uint32_t as_bits(float value) { return std::bit_cast<std::uint32_t>(value); }

inline double as_double(std::uint64_t bits) { return std::bit_cast<double>(bits); }

inline std::uint64_t as_bits(double value) { return std::bit_cast<std::uint64_t>(value); }

// The adders beside global memory flush subnormal terms and sums to zero.
inline float add_in_global_memory(float a, float b) {
  const auto flushed = [](float x) { return std::abs(x) < 0x1p-126F ? std::copysign(0.F, x) : x; };
  return flushed(flushed(a) + flushed(b));
}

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

// A float of 8 bits. Codes above that of its largest number are NaN, or in e5m2 first infinity.
struct Float8 {
  int fraction_bits;
  int largest_code;

  // Read as an f16 with the same fraction, a code is off by the difference of the two biases.
  [[nodiscard]] float value(std::uint64_t byte) const {
    const auto moved =
        static_cast<std::uint16_t>((byte & 0x80) << 8 | (byte & 0x7f) << (10 - fraction_bits));
    return (byte & 0x7f) == 0x7f ? NAN
                                 : (fraction_bits == 3 ? 256.F : 1.F) * widen(Half::f16, moved);
  }

  // By search, so that it shares no arithmetic with the kernels' conversion for older GPUs.
  [[nodiscard]] std::uint64_t nearest(float number) const {
    if (std::isnan(number)) return 0x7f;
    const float magnitude = std::abs(number);
    int code = 0;
    for (int step = 64; step > 0; step /= 2) {
      const int next = code + step;
      if (next > largest_code) continue;
      const float middle = (value(next - 1) + value(next)) / 2;
      if (magnitude > middle || (magnitude == middle && next % 2 == 0)) code = next;
    }
    return code | (std::signbit(number) ? 0x80 : 0);
  }
};

inline constexpr Float8 kE4m3{3, 0x7e};
inline constexpr Float8 kE5m2{2, 0x7b};

}  // namespace attnjit::emulator
