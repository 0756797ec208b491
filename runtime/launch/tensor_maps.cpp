#include "runtime/launch/tensor_maps.hpp"

namespace attnjit::runtime {

void encode_map(kernel::TensorMap& map, const void* data, std::span<const cuuint64_t> sizes,
                std::span<const cuuint64_t> strides, std::span<const cuuint32_t> box,
                int swizzle_bytes) {
  static_assert(sizeof map == sizeof(CUtensorMap));
  constexpr std::array<cuuint32_t, 5> kEveryElement{1, 1, 1, 1, 1};
  const CUtensorMapSwizzle swizzle = swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                     : swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                           : CU_TENSOR_MAP_SWIZZLE_NONE;
  driver().check(driver().tensor_map_encode_tiled(
                     reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16,
                     sizes.size(), const_cast<void*>(data), sizes.data(), strides.data(),
                     box.data(), kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                 "describe a tensor to the copy engine");
}

}  // namespace attnjit::runtime
