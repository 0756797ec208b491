// Describes tensors to TMA, the copy engine of sm_90 and later.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "runtime/call/view.hpp"
#include "runtime/cuda/driver.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::runtime {

// The maps here count 16-bit elements, whatever a tensor's type.
inline std::int64_t halves_in_row(const View& view) {
  return view.sizes[kColumn] * generator::bytes_of(view.dtype) / 2;
}

template <class... Numbers>
std::array<cuuint64_t, sizeof...(Numbers)> map_counts(Numbers... numbers) {
  return {static_cast<cuuint64_t>(numbers)...};
}

template <class... Numbers>
std::array<cuuint32_t, sizeof...(Numbers)> map_box(Numbers... numbers) {
  return {static_cast<cuuint32_t>(numbers)...};
}

// The innermost axis comes first, and has no stride. `swizzle_bytes` is 0, 32, 64 or 128.
void encode_map(kernel::TensorMap& map, const void* data, std::span<const cuuint64_t> sizes,
                std::span<const cuuint64_t> strides, std::span<const cuuint32_t> box,
                int swizzle_bytes);

}  // namespace attnjit::runtime
