// Tells an endless spin from a long wait. A spinning thread keeps running, so its launch never
// looks deadlocked. What gives it away is that no word that any thread polls changes any more.
#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

namespace attnjit::emulator {

class Watchdog {
 public:
  // A thread has polled a word. Returns whether it held the same when it was last polled.
  bool poll(const std::byte* word, std::size_t bytes);

  // Returns whether threads have now spun in vain for too long.
  bool end_round(bool has_block_ended);

 private:
  std::unordered_map<const std::byte*, std::uint64_t> last_seen_;
  bool has_repeat_ = false;  // in this round
  int rounds_in_vain_ = 0;
};

}  // namespace attnjit::emulator
