#include "runtime/reference/host_tensor.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>

#include "generator/spec/variant.hpp"

namespace attnjit::reference {
namespace {

using generator::bytes_of;

template <class T>
T load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
void store(char* bytes, T value) {
  std::memcpy(bytes, &value, sizeof value);
}

std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Works on values, where the emulator works on bits, so that the two cannot share a mistake.
float from_f16(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const int significand = exponent == 0 ? fraction : fraction + 1024;
  float magnitude = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

std::uint16_t to_f16(float value) {
  if (std::isnan(value)) return 0x7fff;
  const float magnitude = std::min(std::abs(value), 65536.F);  // which encodes as infinity
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-14F));
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return (std::signbit(value) ? 0x8000 : 0) + (exponent + 14) * 1024 + significand;
}

float from_e4m3(std::uint8_t bits) {
  const int exponent = bits >> 3 & 15;
  const int significand = (bits & 7) + (exponent == 0 ? 0 : 8);
  const float magnitude =
      (bits & 127) == 127 ? NAN
                          : std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - 10);
  return (bits & 128) != 0 ? -magnitude : magnitude;
}

std::uint8_t to_e4m3(float value) {
  if (std::isnan(value)) return 127;
  const float magnitude = std::min(std::abs(value), 448.F);  // there is no infinity
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-6F));
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 3 - exponent)));
  return (std::signbit(value) ? 128 : 0) + (exponent + 6) * 8 + significand;
}

// The top half of an f16.
float from_e5m2(std::uint8_t bits) { return from_f16(bits << 8); }

std::uint8_t to_e5m2(float value) {
  if (std::isnan(value)) return 127;
  const float magnitude = std::min(std::abs(value), 57344.F);
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-14F));
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 2 - exponent)));
  return (std::signbit(value) ? 128 : 0) + (exponent + 14) * 4 + significand;
}

std::int8_t to_i8(float value) {
  return static_cast<std::int8_t>(std::nearbyint(std::fmin(std::fmax(value, -128.F), 127.F)));
}

}  // namespace

float element_value(DType dtype, const char* element) {
  if (dtype == DType::f32) return load<float>(element);
  if (dtype == DType::e4m3) return from_e4m3(load<std::uint8_t>(element));
  if (dtype == DType::e5m2) return from_e5m2(load<std::uint8_t>(element));
  if (dtype == DType::i8) return load<std::int8_t>(element);
  const auto bits = load<std::uint16_t>(element);
  return dtype == DType::f16 ? from_f16(bits) : std::bit_cast<float>(std::uint32_t{bits} << 16);
}

void set_element(DType dtype, char* element, float value) {
  if (dtype == DType::f32) return store(element, value);
  if (dtype == DType::e4m3) return store(element, to_e4m3(value));
  if (dtype == DType::e5m2) return store(element, to_e5m2(value));
  if (dtype == DType::i8) return store(element, to_i8(value));
  store(element, dtype == DType::f16 ? to_f16(value) : to_bf16(value));
}

std::int64_t element_count(const Dims& sizes) {
  if (std::find(sizes.begin(), sizes.end(), 0) != sizes.end()) return 0;
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

HostTensor HostTensor::unwritten(DType dtype, const Dims& sizes) {
  return {dtype, sizes, std::string(element_count(sizes) * bytes_of(dtype), '\xff')};
}

HostTensor HostTensor::random(DType dtype, const Dims& sizes, std::uint64_t seed) {
  constexpr std::int64_t kPeriod = 1'048'573;
  HostTensor tensor = unwritten(dtype, sizes);
  std::mt19937_64 engine(seed);
  std::normal_distribution<float> normal;
  const std::int64_t fresh = std::min(tensor.count(), kPeriod);
  for (std::int64_t i = 0; i < fresh; ++i) tensor.set(i, normal(engine));

  const std::size_t period = kPeriod * bytes_of(dtype);
  char* const bytes = tensor.bytes.data();
  for (std::size_t at = period; at < tensor.bytes.size(); at += period) {
    std::memcpy(bytes + at, bytes, std::min(period, tensor.bytes.size() - at));
  }
  return tensor;
}

float HostTensor::get(std::int64_t index) const {
  return element_value(dtype, bytes.data() + index * bytes_of(dtype));
}

void HostTensor::set(std::int64_t index, float value) {
  set_element(dtype, bytes.data() + index * bytes_of(dtype), value);
}

HostTensor HostTensor::of_integers(DType dtype, const Dims& sizes,
                                   const std::vector<std::int64_t>& values) {
  HostTensor tensor = unwritten(dtype, sizes);
  // The low bytes come first.
  for (std::int64_t i = 0; i < tensor.count(); ++i)
    std::memcpy(&tensor.bytes[i * bytes_of(dtype)], &values.at(i), bytes_of(dtype));
  return tensor;
}

std::int64_t HostTensor::integer(std::int64_t index) const {
  const char* const element = bytes.data() + index * bytes_of(dtype);
  if (dtype == DType::boolean) return load<std::uint8_t>(element);
  return dtype == DType::i32 ? load<std::int32_t>(element) : load<std::int64_t>(element);
}

}  // namespace attnjit::reference
