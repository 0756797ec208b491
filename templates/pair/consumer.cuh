// The consumer's main loop, which every pair kernel shares. A *step* is some columns of a block in
// one batch slice. The loop orders a step's products and waits, and a `Work` supplies the
// arithmetic:
//
//   read             the step's bias and addends, from shared memory
//   multiply_scores  starts Q K^T
//   multiply_values  starts dO V^T, in the backward
//   finish_scores    takes the scores out of the accumulator
//   exponentiate     makes the weights
//   make_factors     rounds P or dS to left operands
//   accumulate       starts the products that add to the results
#pragma once

#include "pair/storage.cuh"
#include "sm90/products.cuh"
#include "sm90/roles.cuh"

namespace attnjit::kernel::pair {

// Slices come first, so that they share each read of the bias.
struct Step {
  int column;
  int s;  // of the warp's slices
};

// A warpgroup's resident rows of one matrix, in each of its slices.
template <class Config, class Tiles, bool kInRegisters>
class OwnRows {
 public:
  DEVICE OwnRows(Tiles tiles, const WarpShare<Config>& own) : tiles_(tiles), own_(own) {
    UNROLL for (int s = 0; s < Config::kWarpSlices; ++s) operands_[s].load_registers(rows(s),
                                                                                     own.warp);
  }

  // result = rows * block^T
  template <class BlockTiles>
  DEVICE void multiply(Accumulator<Config::kStepN>& result, BlockTiles block, Step step) {
    operands_[step.s].multiply(
        result, rows(step.s), block.template part<Config::kStepN>(own_.slice(step.s), step.column));
  }

  DEVICE void keep_alive() const {
    UNROLL for (const auto& operand : operands_) operand.keep_alive();
  }

 private:
  DEVICE auto rows(int s) const {
    return tiles_.template part<sm90::kGroupRows>(own_.slice(s), own_.row() & -sm90::kGroupRows);
  }

  Tiles tiles_;
  WarpShare<Config> own_;
  sm90::ResidentOperand<Config::kType, Tiles::kWidth, kInRegisters, Tiles::kRowBytes>
      operands_[Config::kWarpSlices];
};

// Where a warp's rows go, in one of its slices after the other.
template <class Config>
class SliceDestination : public Destination<Config> {
 public:
  // `first` is the tile of the warp's first slice.
  DEVICE SliceDestination(const PairGrid& grid, const MatrixView& view, const WorkItem& item,
                          const WarpShare<Config>& own, const Tile& first, int size)
      : Destination<Config>(view, first.sequence.batch, first.head,
                            rows_of(first.sequence, Config::kKeyRows), first.row + own.row(), 0,
                            size),
        stride_(slice_stride(grid, view, view.group_excess)),
        slots_(this->span.slots),
        wanted_(own.wanted(item)) {
    if (!is_wanted()) this->span.slots = 0;
  }

  DEVICE bool is_wanted() const { return wanted_ % 2 != 0; }

  DEVICE void advance() {
    this->first += stride_;
    wanted_ /= 2;
    this->span.slots = is_wanted() ? slots_ : 0;
  }

 private:
  long long stride_;
  int slots_;
  u32 wanted_;
};

template <class Config>
class Consumer {
  static constexpr int kSteps = Config::kBlockN / Config::kStepN * Config::kWarpSlices;
  static constexpr int kBiasColumns = Config::kSumsBias ? kChunkKeys : Config::kBlockN;

 public:
  const Storage<Config> storage;
  const WarpShare<Config> own;
  const u32 bias_lane = BiasTile<Config, kBiasColumns>::lane_offset(own.row());

  DEVICE Consumer(Storage<Config> shared, int warp)
      : storage(shared),
        own{warp},
        tiles_(shared.tiles()),
        blocks_(shared.blocks()),
        behind_(blocks_) {}

  DEVICE Resident<Config> wait_for_tile() const {
    tiles_.wait();
    return tiles_.tile();
  }

  // Returns what storing the results says: whether they are right.
  template <class Work, class Arguments>
  DEVICE bool process_tile(const Arguments& args, const WorkItem& item, int columns) {
    Work work(args.mainloop.call, *this, wait_for_tile());
    return finish_tile(work, args, item, columns);
  }

  template <class Work, class Arguments>
  DEVICE bool finish_tile(Work& work, const Arguments& args, const WorkItem& item, int columns) {
    if (!has_rows(args.mainloop.call, item)) {
      skip_tile(columns);
      return true;
    }
    int column = 0;
    NO_UNROLL for (bool more = true; more; more = (column += Config::kBlockN) < columns) {
      process_block(work, column == 0);
      if (Work::kHoldsTile) tiles_.release_if(column == 0);
    }
    end_tile(work, !Work::kHoldsTile);
    return work.store(args, item);
  }

  // Lets a tile that has arrived pass, and its blocks.
  DEVICE void skip_tile(int columns) {
    NO_UNROLL for (int column = 0; column < columns; column += Config::kBlockN, blocks_.advance()) {
      blocks_.wait();
      behind_.release();
    }
    sm90::finish_reads();
    tiles_.release();
  }

  // Runs the steps of the next block. Its last products go on into the next call, or until
  // `end_tile`. A step's reads of shared memory come before its products, behind which they would
  // wait long. Chained work starts the next scores as soon as it has read these.
  template <class Work>
  DEVICE void process_block(Work& work, bool is_first) {
    const auto step = [](int i) {
      return Step{i / Config::kWarpSlices * Config::kStepN, i % Config::kWarpSlices};
    };
    blocks_.wait();
    const Block<Config> block = blocks_.tile();
    const auto start_scores = [&](int i) {
      if (i < kSteps) {
        work.read(block, step(i));
        work.multiply_scores(block, step(i));
      }
      if (Work::kChained) ptx::wgmma_commit();
    };
    start_scores(0);
    work.multiply_values(block, step(0));
    ptx::wgmma_commit();
    UNROLL for (int i = 0; i < kSteps; ++i) {
      ptx::wgmma_wait<Work::kChained ? 1 : 0>();
      if (i == 0) behind_.release_if(!is_first);
      work.finish_scores(step(i));
      if (Work::kChained) start_scores(i + 1);
      work.exponentiate(step(i));
      if (Work::kChained) ptx::wgmma_wait<1>();
      work.make_factors(step(i));
      if (!Work::kChained) start_scores(i + 1);
      if (i + 1 < kSteps) work.multiply_values(block, step(i + 1));
      work.accumulate(block, step(i));
      ptx::wgmma_commit();
      if constexpr (requires { work.beside_products(step(i)); }) work.beside_products(step(i));
    }
    blocks_.advance();
  }

  template <class Work>
  DEVICE void end_tile(const Work& work, bool releases_tile = true) {
    ptx::wgmma_wait<0>();
    behind_.release();
    if (releases_tile) tiles_.release();
    work.keep_alive();
  }

  // sum += factors * block
  template <int kColumns, class BlockTiles>
  DEVICE void accumulate(Accumulator<kColumns>& sum,
                         Operand<Config::kType, Config::kStepN>& factors, BlockTiles block,
                         Step step) const {
    sm90::accumulate(sum, false, factors,
                     block.template part<Config::kStepN>(own.slice(step.s), step.column));
  }

  // products += rows * (the block's rows of factors)^T
  DEVICE void add_factors(Accumulator<Config::kStepN>& products, const u32 (&rows)[4],
                          const Block<Config>& block, Step step) const {
    const auto factors =
        block.extras().factors().template part<Config::kStepN>(own.slice(step.s), step.column);
    ptx::wgmma<false>(products.values, rows, factors.column_step(0), true);
  }

  DEVICE EpilogueBuffer epilogue_buffer() const { return storage.epilogue_buffer(own.warp); }

 private:
  // For the whole warpgroup. One with none leaves its share of the multiprocessor to the others.
  DEVICE bool has_rows(const Call& call, const WorkItem& item) const {
    const int rows = Config::kKeyRows ? call.sequences.keys : call.sequences.queries;
    return own.wanted(item) != 0 && item.row + (own.row() & -sm90::kGroupRows) < rows;
  }

  typename Storage<Config>::TileRing tiles_;
  typename Storage<Config>::BlockRing blocks_;
  typename Storage<Config>::BlockRing behind_;  // the oldest that is not released
};

}  // namespace attnjit::kernel::pair
