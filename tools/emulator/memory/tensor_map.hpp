// What the emulator keeps in a CUtensorMap's 128 bytes.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

namespace attnjit::emulator {

struct TensorMap {
  static constexpr std::uint32_t kMagic = 0x70616d74;

  std::uint32_t magic = kMagic;
  std::uint8_t rank = 0;
  std::uint8_t swizzle_bytes = 0;
  std::uint64_t address = 0;
  std::array<std::uint64_t, 5> sizes{};
  std::array<std::uint64_t, 5> strides{};  // in bytes; the first is the element's size
  std::array<std::uint16_t, 5> box{};
};

static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

// cuTensorMapEncodeTiled, with the driver's limits. Throws Fault.
void encode_tensor_map(CUtensorMap* destination, CUtensorMapDataType type, cuuint32_t rank,
                       void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                       const cuuint32_t* box, const cuuint32_t* steps,
                       CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                       CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill);

}  // namespace attnjit::emulator
