#include "tools/emulator/memory/global_memory.hpp"

#include <algorithm>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {

std::uint64_t GlobalMemory::allocate(std::size_t bytes) {
  // The slack aligns the start, and keeps a small overrun from landing in a neighbour.
  constexpr std::size_t kAlignment = 256;
  if (bytes == 0 || bytes > std::size_t{1} << 40) {
    throw Fault(CUDA_ERROR_INVALID_VALUE, "cannot allocate {} bytes", bytes);
  }
  std::vector<std::byte> storage(bytes + 2 * kAlignment, std::byte{0xff});
  const auto address =
      (reinterpret_cast<std::uint64_t>(storage.data()) / kAlignment + 1) * kAlignment;
  allocations_[address] = std::move(storage);
  ranges_[address] = {bytes};
  return address;
}

void GlobalMemory::free(std::uint64_t address) {
  if (allocations_.erase(address) == 0) {
    throw Fault(CUDA_ERROR_INVALID_VALUE, "{:#x} is not an allocation", address);
  }
  ranges_.erase(address);
}

void GlobalMemory::register_host(std::uint64_t address, std::size_t bytes) {
  for (const auto& [start, storage] : allocations_) {
    if (address - reinterpret_cast<std::uint64_t>(storage.data()) < storage.size()) {
      throw Fault(CUDA_ERROR_INVALID_VALUE, "{:#x} is device memory", address);
    }
  }
  Range& range = ranges_[address];
  range = {std::max(range.bytes, bytes), range.registrations + 1};
}

void GlobalMemory::unregister_host(std::uint64_t address) {
  const auto range = ranges_.find(address);
  if (range == ranges_.end() || range->second.registrations == 0) {
    throw Fault(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "{:#x} is not registered", address);
  }
  if (--range->second.registrations == 0) ranges_.erase(range);
}

bool GlobalMemory::contains(std::uint64_t address, std::size_t bytes) const {
  return std::any_of(std::make_reverse_iterator(ranges_.upper_bound(address)), ranges_.rend(),
                     [&](const auto& entry) {
                       const auto& [start, range] = entry;
                       return bytes <= range.bytes && address - start <= range.bytes - bytes;
                     });
}

std::byte* GlobalMemory::at(std::uint64_t address, std::size_t bytes) const {
  if (contains(address, bytes)) return reinterpret_cast<std::byte*>(address);
  std::string nearest;
  if (auto below = ranges_.upper_bound(address); below != ranges_.begin()) {
    --below;
    nearest = fmt::format(", at offset {} of a buffer of {} bytes", address - below->first,
                          below->second.bytes);
  }
  throw Fault(CUDA_ERROR_ILLEGAL_ADDRESS,
              "out-of-bounds access to {} bytes of global memory at {:#x}{}", bytes, address,
              nearest);
}

}  // namespace attnjit::emulator
