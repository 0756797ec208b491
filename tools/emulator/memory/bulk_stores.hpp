// One thread's bulk copies from shared to global memory. Each takes effect as late as the ISA
// allows: it holds its source until a wait covers it, and writes only at a wait without .read.
#pragma once

#include <cstddef>
#include <vector>

#include "tools/emulator/memory/shared_memory.hpp"

namespace attnjit::emulator {

class BulkStores {
 public:
  enum class Operation { copy, add_f32 };

  void issue(Operation operation, std::byte* destination, AsyncSource source);
  void commit() { ++open_group_; }

  // Both cover all committed groups but the latest `pending`. They throw Fault if a source has
  // changed.
  void wait_for_reads(std::size_t pending);
  void wait_for_writes(std::size_t pending);

  // The block ends. Throws Fault if a copy still needs its shared memory.
  void finish();

 private:
  struct Store {
    Operation operation;
    std::byte* destination;
    AsyncSource source;
    std::size_t group;
    bool has_read = false;

    void write() const;
  };

  std::vector<Store> stores_;
  std::size_t open_group_ = 0;
};

}  // namespace attnjit::emulator
