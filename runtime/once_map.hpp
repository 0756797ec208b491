// A thread-safe table whose values are made once, on first use, and then never move.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <utility>

namespace attnjit::runtime {

// A process uses a handful of keys, so comparing each in turn is quicker than hashing one.
template <class Key, class Value>
class OnceMap {
 public:
  // Threads that ask for one key wait for the first; other keys are not held up. If `make`
  // throws, the next caller tries again.
  template <class Make>
  const Value& get(const Key& key, Make make) {
    Slot& slot = slot_of(key);
    if (!slot.ready.load(std::memory_order_acquire)) {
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
    std::mutex making;
    std::atomic<bool> ready = false;
    std::optional<Value> value;
  };

  Slot* find(const Key& key) {
    // The newest first: a tuning run leaves many keys behind.
    for (auto slot = slots_.rbegin(); slot != slots_.rend(); ++slot) {
      if (slot->key == key) return &*slot;
    }
    return nullptr;
  }

  Slot& slot_of(const Key& key) {
    {
      const std::shared_lock lock(mutex_);
      if (Slot* const slot = find(key)) return *slot;
    }
    const std::lock_guard lock(mutex_);
    Slot* const slot = find(key);
    return slot != nullptr ? *slot : slots_.emplace_back(key);
  }

  std::shared_mutex mutex_;
  std::deque<Slot> slots_;
};

}  // namespace attnjit::runtime
