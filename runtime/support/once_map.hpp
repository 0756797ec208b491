// A thread-safe table whose values are made once, on first use, and last as long as the process.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/support/fork_guard.hpp"

namespace attnjit::runtime {

// A process uses a handful of keys, so comparing each in turn is quicker than hashing one. Finding
// a value takes no lock, and a static table needs no code to construct or destroy it.
template <class Key, class Value>
class OnceMap {
 public:
  // Threads that ask for one key wait for the first; other keys are not held up. If `make`
  // throws, the next caller tries again.
  // `key` may be anything that compares with a Key and converts to one.
  template <class Make, class Like = Key>
  const Value& get(const Like& key, Make make) {
    Slot& slot = slot_of(key);
    if (!slot.ready.load(std::memory_order_acquire)) {
      const ForkGuard no_fork;
      const std::lock_guard lock(slot.making);
      if (!slot.value) slot.value.emplace(make());
      slot.ready.store(true, std::memory_order_release);
    }
    return *slot.value;
  }

  bool has(const Key& key) { return slot_of(key).ready.load(std::memory_order_acquire); }

 private:
  struct Slot {
    explicit Slot(Key slot_key) : key(std::move(slot_key)) {}
    Key key;
    Slot* older = nullptr;
    std::mutex making;
    std::atomic<bool> ready = false;
    std::optional<Value> value;
  };

  template <class Like>
  Slot& slot_of(const Like& key) {
    for (Slot* newest = newest_.load();;) {
      // The newest first: a tuning run leaves many keys behind.
      for (Slot* slot = newest; slot != nullptr; slot = slot->older) {
        if (slot->key == key) return *slot;
      }
      auto added = std::make_unique<Slot>(Key(key));
      added->older = newest;
      if (newest_.compare_exchange_strong(newest, added.get())) return *added.release();
    }
  }

  std::atomic<Slot*> newest_ = nullptr;
};

}  // namespace attnjit::runtime
