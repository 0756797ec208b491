#include "tools/emulator/memory/tensor_map.hpp"

#include <cstring>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {
namespace {

void require(bool holds, const char* rule) {
  if (!holds) throw Fault(CUDA_ERROR_INVALID_VALUE, "tensor map: {}", rule);
}

std::uint64_t element_bytes(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8:
      return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
      return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32:
      return 4;
    default:
      throw Fault(CUDA_ERROR_NOT_SUPPORTED, "tensor map: the emulator does not model this type");
  }
}

}  // namespace

void encode_tensor_map(CUtensorMap* destination, CUtensorMapDataType type, cuuint32_t rank,
                       void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                       const cuuint32_t* box, const cuuint32_t* steps,
                       CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                       CUtensorMapL2promotion /*promotion*/, CUtensorMapFloatOOBfill fill) {
  require(reinterpret_cast<std::uintptr_t>(destination) % 64 == 0, "it must be 64-byte aligned");
  require(rank >= 1 && rank <= 5, "the rank must be from 1 to 5");
  require(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B &&
              fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
          "the emulator models no interleave, NaN fill or swizzle beyond Hopper's");

  TensorMap map{.rank = static_cast<std::uint8_t>(rank),
                .swizzle_bytes = static_cast<std::uint8_t>(16 << swizzle),
                .address = reinterpret_cast<std::uint64_t>(address)};
  require(map.address % 16 == 0, "the tensor must be 16-byte aligned");
  for (unsigned axis = 0; axis < rank; ++axis) {
    map.sizes[axis] = sizes[axis];
    map.strides[axis] = axis == 0 ? element_bytes(type) : strides[axis - 1];
    map.box[axis] = box[axis];
    require(sizes[axis] >= 1 && sizes[axis] <= 1ULL << 32, "sizes must be from 1 to 2^32");
    require(axis == 0 || (map.strides[axis] % 16 == 0 && map.strides[axis] < 1ULL << 40),
            "strides must be multiples of 16 below 2^40");
    require(box[axis] >= 1 && box[axis] <= 256, "a box's sides must be from 1 to 256");
    require(steps[axis] == 1, "the emulator models only element steps of 1");
  }
  const std::uint64_t row_bytes = map.box[0] * map.strides[0];
  require(row_bytes % 16 == 0, "a box's rows must be multiples of 16 bytes");
  require(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || row_bytes == map.swizzle_bytes,
          "a swizzled box's rows must be as wide as the swizzle");
  std::memset(destination, 0, sizeof *destination);
  std::memcpy(destination, &map, sizeof map);
}

}  // namespace attnjit::emulator
