// A warpgroup's products in the kernels for wide heads, where two warpgroups share 64 resident
// rows:
//
//              first product   sums, in dkv   in any other pass
//   leader     S               dV             the left columns
//   follower   dP, if any      dK             the right columns
//
// Each reads only one of the resident matrices, and holds its first columns in registers. That
// leaves shared memory both the room and the bandwidth for the streams.
#pragma once

#include "hopper/wide_storage.cuh"
#include "sm90/products.cuh"

namespace attnjit::kernel::hopper {

template <class Config, bool kLeads>
class WideProducts {
  using Storage = WideStorage<Config>;
  static constexpr bool kSumsBoth = Storage::kSizes.sums_both;

 public:
  static constexpr bool kHasFirst = kLeads || Config::kScoreGradient;
  static constexpr bool kSumsQk = Config::kQkGradient && !(kSumsBoth && kLeads);

 private:
  using Multiplied = typename Storage::template Matrices<kLeads>;
  using Summed = typename Storage::template Matrices<kSumsQk>;
  static constexpr bool kHasOneStream = kHasFirst && kSumsQk == kLeads;
  static constexpr int kHeld = Multiplied::kHeld;
  static constexpr int kRest = Multiplied::kResident - kHeld;
  static constexpr int kCut = leader_columns(Summed::kColumns);

 public:
  static constexpr int kFirstSum = kSumsBoth || kLeads ? 0 : kCut;
  static constexpr int kSums = kSumsBoth || !kLeads ? Summed::kColumns - kFirstSum : kCut;

  DEVICE explicit WideProducts(Storage storage)
      : rest_(storage.template rest<kLeads>()),
        multiplied_(storage.template stream<kLeads>()),
        summed_(storage.template stream<kSumsQk>()) {}

  DEVICE void acquire_tile(int warp) {
    if constexpr (kHeld > 0) {
      multiplied_.wait();
      held_.load_registers({multiplied_.tile().address}, warp);
      sm90::finish_reads();
      multiplied_.release();
    }
    if constexpr (Summed::kHeld > 0 && kHasOneStream) {
      summed_.advance();
    } else if constexpr (Summed::kHeld > 0) {
      summed_.wait();  // or the release could count for the stage's last use
      summed_.release();
    }
    if (kHasFirst) rest_.wait();
  }

  // Once the tile's last first product has ended.
  DEVICE void release_tile() {
    if (kHasFirst) rest_.release();
  }

  // After the loop over a tile's blocks.
  DEVICE void keep_alive() const {
    if constexpr (kHeld > 0) held_.keep_alive();
  }

  // Q K^T or dO V^T, or its transpose.
  DEVICE void start_first() {
    if constexpr (kHasFirst) {
      multiplied_.wait();
      const auto block = multiplied_.tile();
      if constexpr (kHeld > 0) held_.multiply(first, {}, block.template columns<0, kHeld>());
      if constexpr (kRest > 0) {
        sm90::ResidentOperand<Config::kType, kRest, false>().multiply(
            first, rest_.tile(), block.template columns<kHeld, kRest>(), kHeld > 0);
      }
      ptx::wgmma_commit();
    }
  }

  DEVICE void wait_for_first() {
    if constexpr (kHasFirst) {
      ptx::wgmma_wait<0>();
      ptx::pin(first.values);
      kHasOneStream ? multiplied_.advance() : multiplied_.release();
    }
  }

  DEVICE void acquire_summed() const {
    if (!kHasOneStream) summed_.wait();
  }

  // sums += factors * block
  DEVICE void start_sum(bool is_empty) {
    sm90::accumulate(sums, is_empty, factors, summed_.tile().template columns<kFirstSum, kSums>());
    ptx::wgmma_commit();
  }

  template <bool kHasStartedFirst = false>
  DEVICE void wait_for_sum() {
    ptx::wgmma_wait<kHasStartedFirst && kHasFirst ? 1 : 0>();
    ptx::pin(sums.values);
    summed_.release();
  }

  Accumulator<Config::kBlockN> first ANY_VALUE;
  Operand<Config::kType, Config::kBlockN> factors ANY_VALUE;
  Accumulator<kSums> sums ANY_VALUE;

 private:
  typename Multiplied::RestRing rest_;
  typename Multiplied::Stream multiplied_;
  typename Summed::Stream summed_;
  sm90::ResidentOperand<Config::kType, kHeld == 0 ? kStepDepth : kHeld, true> held_;
};

}  // namespace attnjit::kernel::hopper
