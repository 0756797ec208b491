// Tensor copies into shared memory.

#include <algorithm>
#include <cstring>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/instructions/delivery.hpp"
#include "tools/emulator/memory/tensor_map.hpp"

namespace attnjit::emulator {
namespace {

constexpr std::size_t kChunkBytes = SharedMemory::kChunkBytes;

struct Box {
  TensorMap map;
  std::array<std::int64_t, 5> corner{};

  // From the operand [map, {coordinates}].
  Box(Warp& warp, int lane, const Operand& operand) {
    constexpr std::size_t kAlignment = 64;
    std::array<std::byte, sizeof(CUtensorMap)> stored{};
    for (std::size_t at = 0; at < stored.size(); at += kAlignment) {
      const std::uint64_t address = warp.address(operand, lane) + at;
      std::memcpy(&stored[at], warp.access(Space::generic, lane, address, kAlignment, false),
                  kAlignment);
    }
    std::memcpy(&map, stored.data(), sizeof map);
    if (map.magic != TensorMap::kMagic || map.rank + 1U != operand.registers.size()) {
      throw Fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "this is not a tensor map of rank {}",
                  operand.registers.size() - 1);
    }
    for (int axis = 0; axis < map.rank; ++axis) {
      corner[axis] = static_cast<std::int32_t>(warp.registers[operand.registers[axis + 1]][lane]);
    }
    if (corner[0] * map.strides[0] % kChunkBytes != 0) {
      throw Fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a box must start at a multiple of 16 bytes");
    }
  }

  [[nodiscard]] std::size_t bytes() const {
    std::size_t total = map.strides[0];
    for (int axis = 0; axis < map.rank; ++axis) total *= map.box[axis];
    return total;
  }

  // The 16 bytes at `offset` of the unswizzled box, with zeros outside the tensor.
  void read_chunk(const GlobalMemory& memory, std::size_t offset, std::byte* chunk) const {
    std::memset(chunk, 0, kChunkBytes);
    std::uint64_t address = map.address;
    std::size_t inside = kChunkBytes;
    std::size_t rest = offset / map.strides[0];
    for (int axis = 0; axis < map.rank; rest /= map.box[axis++]) {
      const std::uint64_t index =
          corner[axis] + rest % map.box[axis];  // negatives wrap past the end
      if (index >= map.sizes[axis]) {
        static_cast<void>(memory.at(map.address, 1));  // hardware reads this instead
        return;
      }
      if (axis == 0) inside = std::min(inside, (map.sizes[0] - index) * map.strides[0]);
      address += index * map.strides[axis];
    }
    std::memcpy(chunk, memory.at(address, inside), inside);
  }
};

// The box as it will lie at `destination`.
std::vector<std::byte> read_box(const GlobalMemory& memory, const Box& box,
                                std::uint32_t destination) {
  constexpr unsigned kAlignment = 128;
  if (destination % kAlignment != 0) {
    throw Fault(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned copy: a box needs {} bytes", kAlignment);
  }
  // The swizzle goes by the address, and not by the place in the box.
  std::vector<std::byte> data(box.bytes());
  for (std::size_t offset = 0; offset < data.size(); offset += kChunkBytes) {
    box.read_chunk(memory, offset,
                   &data.at(swizzled(destination + offset, box.map.swizzle_bytes) - destination));
  }
  return data;
}

Action tensor_copy(Decoder& decoder) {
  decoder.require({"async", "bulk", "tensor", "global"});
  decoder.demand_target(90, false);
  decoder.take_any({"1d", "2d", "3d", "4d", "5d"});
  decoder.take("tile");
  if (decoder.take("prefetch")) {
    decoder.require({"L2"});
    return [&source = decoder.operand(0)](Warp& warp, LaneMask lanes) {
      for_each_lane(lanes, [&](int lane) { static_cast<void>(Box(warp, lane, source)); });
      return Outcome::next;
    };
  }
  return [delivery = Delivery(decoder, 2), &source = decoder.operand(1)](Warp& warp,
                                                                         LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      delivery.start(
          warp, lane,
          read_box(warp.block.global, Box(warp, lane, source), delivery.destination(warp, lane)));
    });
    return Outcome::yield;
  };
}

}  // namespace

const InstructionSet& tma_instructions() {
  static const InstructionSet set{{"cp", tensor_copy}};
  return set;
}

}  // namespace attnjit::emulator
