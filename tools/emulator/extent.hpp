// The size of a grid, a cluster or a block, or an index into one. The first axis runs fastest.
#pragma once

#include <array>
#include <cstdint>

namespace attnjit::emulator {

using Extent = std::array<unsigned, 3>;

inline std::uint64_t volume(const Extent& extent) {
  return std::uint64_t{extent[0]} * extent[1] * extent[2];
}

inline Extent index_in(const Extent& extent, std::uint64_t number) {
  return {static_cast<unsigned>(number % extent[0]),
          static_cast<unsigned>(number / extent[0] % extent[1]),
          static_cast<unsigned>(number / extent[0] / extent[1])};
}

inline std::uint64_t number_in(const Extent& extent, const Extent& index) {
  return index[0] + extent[0] * (index[1] + std::uint64_t{extent[1]} * index[2]);
}

inline Extent quotient(const Extent& a, const Extent& b) {
  return {a[0] / b[0], a[1] / b[1], a[2] / b[2]};
}

inline Extent modulo(const Extent& a, const Extent& b) {
  return {a[0] % b[0], a[1] % b[1], a[2] % b[2]};
}

}  // namespace attnjit::emulator
