#include "tools/emulator/watchdog.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace attnjit::emulator {
namespace {

// Enough for another block to work through thousands of tiles. Rounds in which warps only wait are
// cheap, so this many still pass in seconds.
constexpr int kMostRoundsInVain = 1 << 18;

}  // namespace

bool Watchdog::poll(const std::byte* word, std::size_t bytes) {
  std::uint64_t value = 0;
  std::memcpy(&value, word, std::min(bytes, sizeof value));
  const auto [entry, is_first] = last_seen_.try_emplace(word, value);
  if (is_first || std::exchange(entry->second, value) != value) {
    rounds_in_vain_ = 0;
    return false;
  }
  has_repeat_ = true;
  return true;
}

bool Watchdog::end_round(bool has_block_ended) {
  if (std::exchange(has_repeat_, false)) ++rounds_in_vain_;
  if (has_block_ended) rounds_in_vain_ = 0;
  return rounds_in_vain_ > kMostRoundsInVain;
}

}  // namespace attnjit::emulator
