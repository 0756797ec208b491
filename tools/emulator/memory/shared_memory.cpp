#include "tools/emulator/memory/shared_memory.hpp"

#include <algorithm>
#include <bit>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/parser/ptx.hpp"

namespace attnjit::emulator {

SharedMemory::SharedMemory(std::size_t end)
    : bytes_(end, std::byte{0xff}), unfenced_warps_(end / kChunkBytes + 1) {}

std::byte* SharedMemory::at(std::uint64_t address, std::size_t bytes) {
  if (address < kSharedStart || address > bytes_.size() || bytes > bytes_.size() - address) {
    throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS,
                "out-of-bounds access to {} bytes of shared memory, at offset {} of {}", bytes,
                static_cast<std::int64_t>(address - kSharedStart), bytes_.size() - kSharedStart);
  }
  return bytes_.data() + address;
}

std::byte* SharedMemory::for_store(std::uint64_t address, std::size_t bytes, int warp) {
  std::byte* const data = at(address, bytes);
  unfenced_warps_[address / kChunkBytes] |= 1U << warp;
  return data;
}

void SharedMemory::fence(int warp) {
  for (std::uint32_t& warps : unfenced_warps_) warps &= ~(1U << warp);
  unfenced_ranks_.clear();
}

std::byte* SharedMemory::for_remote_store(std::uint64_t address, std::size_t bytes, unsigned rank) {
  std::byte* const data = at(address, bytes);
  unfenced_ranks_[address / kChunkBytes] = rank;
  return data;
}

void SharedMemory::fence_remote_stores(unsigned rank) {
  std::erase_if(unfenced_ranks_, [&](const auto& entry) { return entry.second == rank; });
}

const std::byte* SharedMemory::chunk_for_async_read(std::uint64_t address) {
  const std::byte* const data = at(address, kChunkBytes);
  if (const std::uint32_t warps = unfenced_warps_[address / kChunkBytes]; warps != 0) {
    throw Fault(
        CUDA_ERROR_LAUNCH_FAILED,
        "warp {} wrote shared memory at offset {} with no fence.proxy.async before this read",
        std::countr_zero(warps), address - kSharedStart);
  }
  if (const auto writer = unfenced_ranks_.find(address / kChunkBytes);
      writer != unfenced_ranks_.end()) {
    throw Fault(CUDA_ERROR_LAUNCH_FAILED,
                "the block of rank {} wrote shared memory at offset {} with no fence.proxy.async "
                "before this read",
                writer->second, address - kSharedStart);
  }
  return data;
}

AsyncSource::AsyncSource(SharedMemory& shared, std::uint32_t address, std::size_t bytes)
    : address_(address), place_(shared.at(address, bytes)), data_(place_, place_ + bytes) {
  for (std::size_t at = 0; at < bytes; at += SharedMemory::kChunkBytes) {
    shared.chunk_for_async_read(address + at);
  }
}

void AsyncSource::check_unchanged() const {
  const std::byte* const changed = std::mismatch(data_.begin(), data_.end(), place_).second;
  if (changed == place_ + data_.size()) return;
  throw Fault(CUDA_ERROR_LAUNCH_FAILED,
              "shared memory at offset {} was overwritten while a bulk copy could still read it",
              address_ - kSharedStart + (changed - place_));
}

}  // namespace attnjit::emulator
