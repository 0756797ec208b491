#include "tools/emulator/memory/bulk_stores.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/numbers.hpp"

namespace attnjit::emulator {

void BulkStores::issue(Operation operation, std::byte* destination, AsyncSource source) {
  stores_.push_back({operation, destination, std::move(source), open_group_});
}

void BulkStores::wait_for_reads(std::size_t pending) {
  for (Store& store : stores_) {
    if (store.group + pending >= open_group_) break;
    if (!std::exchange(store.has_read, true)) store.source.check_unchanged();
  }
}

void BulkStores::wait_for_writes(std::size_t pending) {
  wait_for_reads(pending);
  auto store = stores_.begin();
  for (; store != stores_.end() && store->group + pending < open_group_; ++store) store->write();
  stores_.erase(stores_.begin(), store);
}

void BulkStores::finish() {
  for (const Store& store : std::exchange(stores_, {})) {
    if (!store.has_read) {
      throw Fault(CUDA_ERROR_LAUNCH_FAILED,
                  "the block ends before a bulk store has read its shared memory: no "
                  "cp.async.bulk.wait_group covers it");
    }
    store.write();
  }
}

void BulkStores::Store::write() const {
  const std::vector<std::byte>& data = source.data();
  if (operation == Operation::copy) {
    std::copy(data.begin(), data.end(), destination);
    return;
  }
  for (std::size_t at = 0; at < data.size(); at += sizeof(float)) {
    float sum = 0;
    float term = 0;
    std::memcpy(&sum, destination + at, sizeof sum);
    std::memcpy(&term, &data[at], sizeof term);
    sum = add_in_global_memory(sum, term);
    std::memcpy(destination + at, &sum, sizeof sum);
  }
}

}  // namespace attnjit::emulator
