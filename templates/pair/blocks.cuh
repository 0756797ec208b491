// The shared memory and the loads of the kernels that walk a tile past its blocks: an output patch
// for each warp, each entry's resident rows, the stages, and a flag for the forward.
#pragma once

#include "pair/scores.cuh"
#include "portable/storage.cuh"

namespace attnjit::kernel::pair {

// The threads that load one entry. Each thread so keeps one address for each tensor.
template <class Config>
struct Team : Config {
  static constexpr int kThreads = Config::kThreads / Config::kEntries;
};

template <class Config, int kRows, bool kHasValues>
struct Matrices {
  using Qk = portable::SharedTile<Config, kRows, Config::kHeadSize>;
  using Vo = portable::SharedTile<Config, kRows, kHasValues ? Config::kValueSize : 0>;
  static constexpr int kBytes = Qk::kBytes + Vo::kBytes;

  u32 address;

  DEVICE Qk qk() const { return {address}; }
  DEVICE Vo vo() const { return {address + Qk::kBytes}; }

  DEVICE void load(const MatrixView& qk_rows, const MatrixView& vo_rows, const Span& span,
                   int row) const {
    qk().load(qk_rows, {span, row, 0, 0});
    vo().load(vo_rows, {span, row, 0, 0});
  }
};

// Each entry's matrices, and its keys' addends or its queries' terms; then the bias.
template <class Config>
struct Stage {
  using Block = Matrices<Team<Config>, Config::kBlockN, true>;
  using Addends = KeyAddends<Config::kKeyRows ? 0 : Config::kBlockN>;
  using Terms = portable::TermsTile<Team<Config>>;
  static constexpr int kEntryBytes = Block::kBytes + Addends::kBytes + Terms::kBytes;
  static constexpr int kBytes = Config::kEntries * kEntryBytes + BiasTile<Config>::kBytes;

  u32 address;

  DEVICE Block block(int entry) const { return {address + entry * kEntryBytes}; }
  DEVICE Addends addends(int entry) const { return {block(entry).address + Block::kBytes}; }
  DEVICE Terms terms(int entry) const { return {block(entry).address + Block::kBytes}; }
  DEVICE BiasTile<Config> bias() const { return {{block(Config::kEntries).address}}; }
};

// A warp's strips, in each of its entries.
template <class Config>
struct WarpShare {
  static constexpr int kRowGroups = Config::kBlockM / kWarpRows / Config::kStrips;

  int warp = warp_index();

  DEVICE int row_group() const { return u32(warp) % kRowGroups; }
  DEVICE int strip(int s) const { return row_group() * Config::kStrips + s; }
  DEVICE int entry(int e) const { return u32(warp) / kRowGroups * Config::kWarpEntries + e; }

  DEVICE bool has_work(const Share<Config>& share) const {
    const Span rows = rows_of(share.place(0).sequence, Config::kKeyRows);
    return entry(0) < share.entries && uses(rows, share.row + strip(0) * kWarpRows);
  }
};

template <class Config>
class Blocks {
  static constexpr bool kKeyRows = Config::kKeyRows;
  static constexpr int kStageBytes = Stage<Config>::kBytes;
  using Resident = Matrices<Team<Config>, Config::kBlockM, Config::kScoreGradient>;

  static constexpr int kResident =
      Config::kOutputPatches ? Config::kThreads / kWarpSize * OutputPatch::kBytes : 0;
  static constexpr int kStages = kResident + Config::kEntries * Resident::kBytes;
  static constexpr int kFlag = kStages + Config::kStages * kStageBytes;
  static_assert(kFlag + kChunkBytes == Config::kSharedBytes,
                "the generator sizes the launch from its own count");

 public:
  DEVICE Blocks(const Pipeline& pipeline, const Share<Config>& share)
      : pipeline_(pipeline), share_(share) {}

  DEVICE OutputPatch patch(int warp) const {
    return OutputPatch(base_ + warp * OutputPatch::kBytes);
  }
  DEVICE Resident resident(int entry) const {
    return {base_ + kResident + entry * Resident::kBytes};
  }
  DEVICE u32 flag() const { return base_ + kFlag; }

  // Loads the tile, and calls action(for_each_block) once that has landed. for_each_block(take)
  // then calls take(stage) for each block. All threads must do both.
  template <class Action>
  DEVICE void walk(float masked_addend, Action action) const {
    const int team = threadIdx.x / Team<Config>::kThreads;
    const int entry = share_.nearest(team);
    const Sequence all = whole_entry(pipeline_.call.sequences, 0);
    const auto own = [&](const MappedTensor& tensor, bool of_keys) {
      return share_.rows(tensor.view, of_keys).of_entry(entry);
    };
    resident(team).load(own(pipeline_.resident_qk, kKeyRows), own(pipeline_.resident_vo, kKeyRows),
                        rows_of(all, kKeyRows), share_.row);
    ptx::commit_copies();

    const MatrixView qk = own(pipeline_.streamed_qk, !kKeyRows);
    const MatrixView vo = own(pipeline_.streamed_vo, !kKeyRows);
    const MatrixView per_column =
        (kKeyRows ? share_.terms(pipeline_.terms) : share_.key_mask()).of_entry(entry);
    const Span columns = columns_of(all, kKeyRows);
    KeyAddendLoader<Team<Config>, Config::kBlockN> addends(masked_addend);
    auto stages = portable::stream_of<Config::kStages, kStageBytes>(
        base_ + kStages, [&, column = 0](u32 address) mutable {
          if (column >= columns.count) return;
          const Stage<Config> stage{address};
          stage.block(team).load(qk, vo, columns, column);
          stage.bias().load(pipeline_, share_, column);
          if constexpr (kKeyRows) {
            stage.terms(team).load(per_column, {all, 0, 0, column});
          } else {
            addends.start(stage.addends(team), per_column, column, columns.count);
          }
          column += Config::kBlockN;
        });
    ptx::wait_for_copies<Config::kStages - 1>();
    __syncthreads();  // the tile has landed, and warps may take their rows

    action([&](auto take) {
      NO_UNROLL for (int column = 0; column < columns.count; column += Config::kBlockN) {
        if (!kKeyRows) addends.finish();
        const Stage<Config> stage{stages.take()};
        stages.refill();
        take(stage);
      }
    });
  }

 private:
  const Pipeline& pipeline_;
  Share<Config> share_;  // a reference to a sibling would keep its owner out of registers
  u32 base_ = ptx::dynamic_shared_memory();
};

// A warp's resident rows of one matrix, for each of its entries.
template <class Config, class MatrixOf>
DEVICE auto own_rows(const WarpShare<Config>& own, MatrixOf matrix_of) {
  const auto of_entry = [&](int e) {
    return portable::own_rows<Config>(matrix_of(own.entry(e)), own.row_group());
  };
  struct {
    decltype(of_entry(0)) entries[Config::kWarpEntries];
  } rows;
  UNROLL for (int e = 0; e < Config::kWarpEntries; ++e) rows.entries[e] = of_entry(e);
  return rows;
}

}  // namespace attnjit::kernel::pair
