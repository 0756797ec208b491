// Device memory is host memory. This records which bytes kernels may touch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace attnjit::emulator {

class GlobalMemory {
 public:
  // Fresh memory holds NaN.
  std::uint64_t allocate(std::size_t bytes);
  void free(std::uint64_t address);

  // Registered ranges may overlap each other, as views of one tensor do, but not an allocation.
  void register_host(std::uint64_t address, std::size_t bytes);
  void unregister_host(std::uint64_t address);

  [[nodiscard]] bool contains(std::uint64_t address, std::size_t bytes) const;

  // Throws Fault unless all the bytes lie in one allocation or registered range.
  [[nodiscard]] std::byte* at(std::uint64_t address, std::size_t bytes) const;

 private:
  struct Range {
    std::size_t bytes = 0;
    int registrations = 0;
  };

  std::map<std::uint64_t, Range> ranges_;
  std::map<std::uint64_t, std::vector<std::byte>> allocations_;
};

}  // namespace attnjit::emulator
