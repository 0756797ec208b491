// Where the forward's short cuts write a warp's output, LSE and statistics, in one of its slices
// after the other.
#pragma once

#include "pair/consumer.cuh"

namespace attnjit::kernel::pair {

template <class Config>
class SliceOutputs {
 public:
  DEVICE SliceOutputs(const ForwardArguments& args, const WorkItem& item,
                      const Consumer<Config>& consumer)
      : SliceOutputs(args, item, consumer, item.tile(args.mainloop, consumer.own.slice(0))) {}

  DEVICE bool is_wanted() const { return to_.is_wanted(); }

  // Two lanes of a quad write the statistics, so lane i passes those of row i % 2.
  DEVICE void store(const Accumulator<Config::kValueSize>& output, const RowFactors& rows,
                    const RowStatistics& statistics) {
    const bool writes = lane_in_quad() < kThreadRows && owns(to_.span, row_);
    if (writes && args_.lse.data)
      *reinterpret_cast<float*>(lse_) = statistics.row_max + statistics.log2_sum * kLn2;
    if (writes && args_.statistics.data)
      *reinterpret_cast<RowStatistics*>(statistics_) = statistics;
    store_rows<Config>(output, rows, to_, buffer_);
    to_.advance();
    lse_ += slice_stride(args_.mainloop.pair, args_.lse);
    statistics_ += slice_stride(args_.mainloop.pair, args_.statistics);
  }

 private:
  DEVICE SliceOutputs(const ForwardArguments& args, const WorkItem& item,
                      const Consumer<Config>& consumer, const Tile& tile)
      : args_(args),
        to_(args.mainloop.pair, args.out, item, consumer.own, tile, Config::kValueSize),
        buffer_(consumer.epilogue_buffer()),
        row_(to_.row + row_in_warp(lane() % 2)),
        lse_(address(args.lse, tile.sequence.batch, tile.head, row_)),
        statistics_(address(args.statistics, tile.sequence.batch, tile.head, row_)) {}

  const ForwardArguments& args_;
  SliceDestination<Config> to_;
  EpilogueBuffer buffer_;
  int row_;
  char* lse_;
  char* statistics_;
};

}  // namespace attnjit::kernel::pair
