// The two kinds of barrier within a block. Misuse throws Fault.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace attnjit::emulator {

class NamedBarrier {
 public:
  // One warp arrives. Returns the generation that it may wait for the end of.
  std::uint64_t arrive(unsigned expected_threads, bool vote);
  // Whether any warp voted in the generation that ended last.
  [[nodiscard]] bool had_vote() const { return had_vote_; }
  [[nodiscard]] bool has_ended(std::uint64_t generation) const { return generation_ > generation; }

 private:
  unsigned expected_ = 0;
  unsigned arrived_ = 0;
  std::uint64_t generation_ = 0;
  bool has_vote_ = false;
  bool had_vote_ = false;
};

// An mbarrier. Copies that report to it land as late as they can: when somebody waits for them.
class MemoryBarrier {
 public:
  explicit MemoryBarrier(std::uint64_t arrivals);

  void arrive(std::int64_t expected_bytes);
  void add_copy(std::int64_t bytes, std::function<void()> land);
  bool test(unsigned parity);

  [[nodiscard]] bool has_copies() const { return !copies_.empty(); }

  // Other blocks may use it once a release, and then the cluster's barrier, follow its
  // initialisation.
  void release() { is_released_ = true; }
  void publish() { is_published_ = is_released_; }
  [[nodiscard]] bool is_published() const { return is_published_; }

 private:
  struct Copy {
    std::int64_t bytes;
    std::function<void()> land;
  };

  void try_to_complete();

  std::uint64_t arrivals_;
  std::uint64_t pending_;
  std::int64_t bytes_ = 0;
  unsigned parity_ = 0;  // of the phase in progress
  std::vector<Copy> copies_;
  bool is_released_ = false;
  bool is_published_ = false;
};

}  // namespace attnjit::emulator
