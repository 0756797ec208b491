// The end of a piece. Warps that shared a strip meet in the stage that they have just read, and the
// block then finishes the rows, or leaves their parts in the workspace.
#pragma once

#include "decode/parts.cuh"
#include "decode/strip.cuh"
#include "ptx/memory.cuh"

namespace attnjit::kernel::decode {

// 16 rows for each warp. A row's reference and sum follow its values, which also spreads the rows
// over the banks.
template <class Config>
struct WarpParts {
  static constexpr int kTotals = round_up(Config::kValueSize, 8) * 4;
  static constexpr int kRowBytes = kTotals + 32;
  static constexpr int kBytes = Config::kBlockM * kRowBytes;

  u32 address;

  DEVICE void write(int warp, Accumulator<Config::kValueSize>& output, const RowTotals& totals) const {
    constexpr bool kIsShuffled = Config::kBytes != Bytes::none;
    UNROLL for (int r = 0; r < kThreadRows; ++r) {
      const u32 row = address + (warp * kWarpRows + row_in_warp(r)) * kRowBytes;
      const float sum = quad_sum(totals.sum[r]);
      const float factor = 0.5f * ptx::reciprocal(sum);
      const auto half = [&](int j) { return sum == 0 ? 0 : factor * output.at(r, j); };
      UNROLL for (int j = 0; j < output.kOwnColumns; j += 2) {
        const int first = kIsShuffled ? j - j / 2 % 2 : j;
        const int column = kIsShuffled ? j / 4 * 16 + 4 * lane_in_quad() + j % 4 : column_in_warp(j);
        ptx::store_shared(row + column * 4, half(first), half(first + 1 + kIsShuffled));
      }
      if (lane_in_quad() == 0)
        ptx::store_shared(row + kTotals, totals.reference[r], Softmax<Config>::unscaled(sum));
    }
  }

  DEVICE RowPart read(int row, int column) const {
    RowPart part;
    u32 words[kPartColumns];
    ptx::load_shared(words, address + row * kRowBytes + column * 4);
    UNROLL for (int c = 0; c < kPartColumns; ++c) part.halves[c] = __uint_as_float(words[c]);
    ptx::load_shared(part.reference, part.sum, address + row * kRowBytes + kTotals);
    return part;
  }
};

// The slot of this piece's part of a row, and if that is the first, the slot of the second.
struct Slots {
  u32 own;
  u32 second;
};

DEVICE Slots slots_of(const DecodeArguments& args, const Piece& piece, int row, const PackedRow& at,
                      u32 index) {
  const DecodeGrid& grid = args.grid;
  if (grid.cut == Cut::at_shares) {
    // A share has at most two parts: it may start by going on with a tile, and end by opening one.
    const u32 going_on = 2 * blockIdx.x * grid.room + row;
    return {going_on + (piece.part == 0 ? grid.room : 0), going_on + args.split.step};
  }
  const u32 first = grid.cut == Cut::by_count
                        ? index * grid.room
                        : (piece.sequence.index * args.heads.value + at.head) * grid.room +
                              at.query * piece.parts;
  return {first + piece.part, first + 1};
}

template <class Config>
DEVICE void end_piece(const DecodeArguments& args, const Piece& piece, int strips,
                      const WarpParts<Config>& parts) {
  constexpr int kWarps = Config::kBlockM / kWarpRows;
  constexpr int kAcross = Config::kValueSize / kPartColumns;
  const Sequence& sequence = piece.sequence;
  NO_UNROLL for (u32 task = threadIdx.x; task < piece.rows * kAcross; task += Config::kThreads) {
    const int row = task / kAcross;
    const int column = task % kAcross * kPartColumns;
    const PackedRow at = packed_row(args.call, piece, row);
    const OutputRow to{
        sequence.batch, at.head, sequence.queries.start + at.query, sequence.queries.count > 0,
        Config::kBytes == Bytes::none ? 1 : scale_of(args.value_scales, args, piece, at.head)};
    const RowPart part = merge_parts<kWarps>(kWarps / strips, args.call.scale, [&](int sharer) {
      return parts.read(sharer * strips * kWarpRows + row, column);
    });

    const u32 index = (to.batch * args.call.sequences.queries + to.row) * args.heads.value + to.head;
    const Slots slots = slots_of(args, piece, row, at, index);
    if (piece.parts > 1) {
      save_part(args, slots.own, column, part);
    } else {
      finish_row(args, Config::kType, to, column, part);
    }
    if (args.split.rows && piece.part == 0 && column == 0) {
      args.split.rows[index] = {piece.parts > 1 ? piece.parts : 0, slots.own, slots.second,
                                to.value_scale};
    }
  }
}

}  // namespace attnjit::kernel::decode
