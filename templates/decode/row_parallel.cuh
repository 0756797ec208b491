// The loop in which every strip goes through all keys, a block at a time, as in FlashAttention-2.
// A row's arithmetic is then the same whatever else its tile holds. Wide blocks make it the faster
// loop for full tiles.
//
// A wide head's queries and output do not fit one warp's registers, so each strip has a *team* of
// warps that divide the columns of both. Each member multiplies its columns of Q and K, and all add
// up those partial scores in shared memory. All then run the same softmax, for their columns of V:
//
//   each member  | barrier | partial scores | team's barrier | sum, softmax | P V | barrier | ...
#pragma once

#include "decode/split_epilogue.cuh"
#include "decode/stage_loader.cuh"
#include "decode/strip.cuh"
#include "decode/strip_sums.cuh"
#include "ptx/barrier.cuh"

namespace attnjit::kernel::decode {

template <class Config>
class RowParallel {
  static constexpr int kTeam = Config::kTeam;
  static constexpr Layout kAt = kLayout<Config>;
  using Scores = Accumulator<Config::kBlockN>;

 public:
  DEVICE RowParallel(int warp, const Split& split) : split_(split), warp_(warp) {}

  DEVICE int strip() const { return warp_ / kTeam; }
  DEVICE int member() const { return warp_ % kTeam; }

  // All threads divide a search for faults, and vote on it at the end.
  DEVICE static int searcher() { return threadIdx.x; }
  DEVICE static int searchers() { return Config::kThreads; }

  DEVICE void run(const DecodeArguments& args, Stages<Config>& stages, const Strip<Config>& own,
                  bool is_broken) const {
    const bool has_rows = strip() * kStripRows < split_.rows;
    StripSums<Config> sums(args.call.scale);
    int key = split_.keys.begin;
#pragma unroll 1
    do {
      const bool works = has_rows && key < split_.keys.end;
      Scores addends{};
      if (works) addends = own.addends(key);
      const Block<Config> block(stages.acquire(), 0);
      const auto keys = to_read<Config::kHeadSize>(block.keys(), kAt.widened_keys);
      const auto values = to_read<Config::kValueSize>(block.values(), kAt.widened_values);
      if (!Config::kLateLoads) stages.refill();
      if (kSizes<Config>.widens_stages()) __syncthreads();  // the block is widened
      Scores scores{};
      if (works) scores = own.multiply(keys);
      if (kTeam > 1 && works) post(scores);
      if (Config::kLateLoads) stages.refill();
      if (works) {
        if (kTeam > 1) add_others(scores);
        own.to_scores(scores, addends, block, key);
        sums.add(scores, block, values);
      }
      key += Config::kBlockN;
    } while (key < split_.keys.end);

    if (Config::kRagged) is_broken = any_warp(is_broken);
    if (has_rows) store(args, sums, is_broken);
  }

 private:
  // The barrier of the next stage keeps each use of this space from the one after it.
  DEVICE static u32 scratch() {
    return ptx::dynamic_shared_memory() + Config::kStages * kAt.stage_bytes;
  }

  template <int kColumns, class Stored>
  DEVICE auto to_read(const Stored& stored, int widened_offset) const {
    if constexpr (kSizes<Config>.widens_stages()) {
      const Matrix<Config, kColumns, false> widened{scratch() + widened_offset};
      widen_matrix<Config, kColumns>(widened, stored);
      return widened;
    } else {
      return share_of<Config, kColumns>(stored, member());
    }
  }

  // A lane's scores meet only those of the same lane in the other members.
  DEVICE static u32 partial_scores(int warp, int chunk) {
    return scratch() + kAt.partial_scores +
           ((warp * Scores::kValues / 4 + chunk) * kWarpSize + lane()) * kChunkBytes;
  }

  DEVICE void post(const Scores& scores) const {
    UNROLL for (int chunk = 0; chunk < Scores::kValues / 4; ++chunk) {
      u32 words[4];
      UNROLL for (int i = 0; i < 4; ++i) words[i] = __float_as_uint(scores.values[4 * chunk + i]);
      ptx::store_shared(partial_scores(warp_, chunk), words);
    }
  }

  // Added as in a butterfly, the sums have the same bits in every member.
  DEVICE void add_others(Scores& scores) const {
    ptx::named_barrier_sync(1 + strip(), kTeam * kWarpSize);  // every member has posted
    UNROLL for (int chunk = 0; chunk < Scores::kValues / 4; ++chunk) {
      u32 words[kTeam][4];
      UNROLL for (int m = 1; m < kTeam; ++m) {
        ptx::load_shared(words[m], partial_scores(warp_ ^ m, chunk));
      }
      UNROLL for (int i = 0; i < 4; ++i) {
        float parts[kTeam] = {scores.values[4 * chunk + i]};
        UNROLL for (int m = 1; m < kTeam; ++m) parts[m] = __uint_as_float(words[m][i]);
        UNROLL for (int m = kTeam - 1, half = kTeam / 2; m > 0; --m) {
          if (m < half) half /= 2;
          parts[m - half] += parts[m];
        }
        scores.values[4 * chunk + i] = parts[0];
      }
    }
  }

  DEVICE bool any_warp(bool vote) const {
    const u32 votes = scratch() + kAt.votes;
    if (lane() == 0) ptx::store_shared(votes + warp_ * sizeof(u32), u32(vote));
    __syncthreads();  // everybody has voted
    return __any_sync(kAllLanes,
                      ptx::load_shared(votes + lane() % kSizes<Config>.warps() * sizeof(u32)) != 0);
  }

  DEVICE void store(const DecodeArguments& args, StripSums<Config>& sums, bool is_broken) const {
    constexpr int kOwnColumns = StripSums<Config>::Output::kOwnColumns;
    constexpr int kGroups = round_up(kOwnColumns, 4) / 4;
    // Each lane gets four neighbouring columns of every 16. Products of bytes have left them so,
    // and otherwise two lanes swap a pair.
    const bool is_odd = lane() % 2 != 0;
    const int own_column =
        kMultipliesBytes<Config> ? 4 * lane_in_quad() : 2 * lane_in_quad() + (is_odd ? 6 : 0);
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const RowResult result = sums.result(r, is_broken);
      HalfOutput chunks[kGroups];
      UNROLL for (int i = 0; i < 2 * kGroups; ++i) {
        const auto half = [&](int j) {
          return j < kOwnColumns ? result.half_of(sums.output().at(r, j)) : 0;
        };
        float* const chunk = chunks[i / 2].values;
        const int side = i % 2;
        const float left = half(i / 2 * 4 + side);
        const float right = half(i / 2 * 4 + side + 2);
        if constexpr (kMultipliesBytes<Config>) {
          chunk[2 * side] = left;
          chunk[2 * side + 1] = right;
        } else {
          const float other = __shfl_xor_sync(kAllLanes, is_odd ? left : right, 1);
          chunk[side] = is_odd ? other : left;
          chunk[side + 2] = is_odd ? right : other;
        }
      }
      const int row = strip() * kStripRows + row_in_warp(r);
      const auto for_each_chunk = [&](auto action) {
        UNROLL for (int i = 0; i < kGroups; ++i) {
          const int column =
              ColumnShare<Config, Config::kValueSize>::group(member(), i) * 16 + own_column;
          if (i + 2 < kGroups || column < Config::kValueSize) action(column, chunks[i]);
        }
      };
      if (row < split_.rows) {
        finish_row<Config>(args, split_, row, result.totals, member() == 0 && lane_in_quad() == 0,
                           for_each_chunk);
      }
    }
  }

  const Split& split_;
  int warp_;
};

}  // namespace attnjit::kernel::decode
