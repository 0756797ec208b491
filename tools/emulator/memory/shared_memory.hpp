// A block's shared memory. It starts as NaN, and every access throws Fault if it is out of bounds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace attnjit::emulator {

// Where a byte lies under a swizzle of `width` bytes; a width of 16 is no swizzle.
constexpr std::uint64_t swizzled(std::uint64_t address, unsigned width) {
  return address ^ (address >> 7 & (width / 16 - 1)) << 4;
}

class SharedMemory {
 public:
  static constexpr std::size_t kChunkBytes = 16;

  explicit SharedMemory(std::size_t end);

  std::byte* at(std::uint64_t address, std::size_t bytes);

  // TMA and wgmma see what a warp stores only after that warp's proxy fence.
  std::byte* for_store(std::uint64_t address, std::size_t bytes, int warp);
  void fence(int warp);
  const std::byte* chunk_for_async_read(std::uint64_t address);

  // What another block of the cluster stores, a fence in either block lets them see.
  std::byte* for_remote_store(std::uint64_t address, std::size_t bytes, unsigned rank);
  void fence_remote_stores(unsigned rank);

 private:
  std::vector<std::byte> bytes_;
  std::vector<std::uint32_t> unfenced_warps_;         // a bit for each warp, for each chunk
  std::map<std::uint64_t, unsigned> unfenced_ranks_;  // by chunk
};

// The shared memory that a bulk copy reads. Hardware may do so at any time from the copy's issue to
// its completion, so the bytes must be fenced at the first and still the same at the second.
class AsyncSource {
 public:
  AsyncSource(SharedMemory& shared, std::uint32_t address, std::size_t bytes);

  void check_unchanged() const;
  [[nodiscard]] const std::vector<std::byte>& data() const { return data_; }

 private:
  std::uint32_t address_;
  const std::byte* place_;
  std::vector<std::byte> data_;
};

}  // namespace attnjit::emulator
