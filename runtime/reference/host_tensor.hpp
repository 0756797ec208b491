// Contiguous tensors in host memory.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "attnjit/tensor.hpp"

namespace attnjit::reference {

// Conversions round to the nearest value, ties to even. Those to 8 bits saturate.
float element_value(DType dtype, const char* element);
void set_element(DType dtype, char* element, float value);

std::int64_t element_count(const Dims& sizes);

struct HostTensor {
  DType dtype = DType::f32;
  Dims sizes;
  std::string bytes;

  // Every element is NaN, so that one that is never written shows.
  static HostTensor unwritten(DType dtype, const Dims& sizes);

  // Standard normal values. Past about a million they repeat, with a prime period.
  static HostTensor random(DType dtype, const Dims& sizes, std::uint64_t seed);

  [[nodiscard]] std::int64_t count() const { return element_count(sizes); }
  [[nodiscard]] float get(std::int64_t index) const;
  void set(std::int64_t index, float value);

  // For booleans and integers.
  static HostTensor of_integers(DType dtype, const Dims& sizes,
                                const std::vector<std::int64_t>& values);
  [[nodiscard]] std::int64_t integer(std::int64_t index) const;
};

using Tensors = std::map<std::string, HostTensor, std::less<>>;

}  // namespace attnjit::reference
