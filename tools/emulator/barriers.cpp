#include "tools/emulator/barriers.hpp"

#include <utility>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {
namespace {

constexpr std::int64_t kLargestCount = (1 << 20) - 1;

}  // namespace

std::uint64_t NamedBarrier::arrive(unsigned expected_threads, bool vote) {
  if (expected_threads % 32 != 0 || (arrived_ != 0 && expected_ != expected_threads)) {
    throw Fault(
        CUDA_ERROR_LAUNCH_FAILED,
        "a barrier for {} threads: the count must be a multiple of 32, and the same for all",
        expected_threads);
  }
  expected_ = expected_threads;
  arrived_ += 32;
  has_vote_ = has_vote_ || vote;
  if (arrived_ < expected_) return generation_;
  had_vote_ = std::exchange(has_vote_, false);
  arrived_ = 0;
  return generation_++;
}

MemoryBarrier::MemoryBarrier(std::uint64_t arrivals) : arrivals_(arrivals), pending_(arrivals) {
  if (arrivals == 0 || arrivals > kLargestCount) {
    throw Fault(CUDA_ERROR_LAUNCH_FAILED, "an mbarrier cannot count {} arrivals", arrivals);
  }
}

void MemoryBarrier::arrive(std::int64_t expected_bytes) {
  if (pending_ == 0) {
    throw Fault(CUDA_ERROR_LAUNCH_FAILED,
                "an arrival at an mbarrier that has all {} already, and still waits for {} bytes",
                arrivals_, bytes_);
  }
  bytes_ += expected_bytes;
  if (bytes_ > kLargestCount) {
    throw Fault(CUDA_ERROR_LAUNCH_FAILED, "an mbarrier cannot count {} bytes", bytes_);
  }
  --pending_;
  if (copies_.empty()) try_to_complete();
}

void MemoryBarrier::add_copy(std::int64_t bytes, std::function<void()> land) {
  copies_.push_back({bytes, std::move(land)});
}

bool MemoryBarrier::test(unsigned parity) {
  if (parity == parity_ && pending_ == 0) {
    for (const Copy& copy : std::exchange(copies_, {})) {
      copy.land();
      bytes_ -= copy.bytes;
    }
    try_to_complete();
  }
  return parity != parity_;
}

void MemoryBarrier::try_to_complete() {
  if (pending_ != 0 || bytes_ != 0) return;
  pending_ = arrivals_;
  parity_ ^= 1;
}

}  // namespace attnjit::emulator
