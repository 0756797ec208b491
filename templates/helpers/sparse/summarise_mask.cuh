// Reads a mask tensor once for all the heads that share it, and writes what sparse/mask_summary.cuh
// reads: a summary of each strip of 16 queries, and the mask bits. Some warps share a strip, and
// each takes a word's 64 keys at a time. For an additive mask, further blocks bound the scores.
#pragma once

#include "abi/sparse_arguments.h"
#include "helpers/sparse/magnitudes.cuh"
#include "helpers/tickets.cuh"
#include "ptx/memory.cuh"
#include "sparse/mask_summary.cuh"

namespace attnjit::kernel {

// What a thread has met of an additive mask.
struct Addends {
  float highest_lowered = -infinity();
  u32 value_bits = 0;

  // A NaN is shown, and is a value.
  DEVICE bool shows(float addend) {
    const bool is_lowered = addend <= kHighestLowered;
    const float shown = is_lowered ? 0 : addend;
    highest_lowered = fmaxf(highest_lowered, is_lowered ? addend : -infinity());
    value_bits |= __float_as_uint(shown);
    return !is_lowered;
  }
};

// A lane's two columns in so many rows, as call_mask_function gives them. Rows and columns past the
// end repeat the last. All loads are under way before the first is used.
template <class Config, int kRows>
DEVICE u32 shown_in_columns(const SummariseMaskArguments& args, const char* plane, int row,
                            int column, Addends& addends) {
  constexpr int kBytes = Config::kAdditiveMask ? bytes_of(Config::kBiasType) : 1;
  const StridedView& mask = args.mask;
  const long long second = column + 1 < args.columns ? mask.column_stride : 0;
  const char* at =
      plane + row * mask.row_stride + min(column, args.columns - 1) * mask.column_stride;
  u32 elements[2 * kRows];
  UNROLL for (int r = 0; r < kRows; ++r) {
    elements[2 * r] = ptx::load_constant<kBytes>(at);
    elements[2 * r + 1] = ptx::load_constant<kBytes>(at + second);
    at += row + r + 1 < args.rows ? mask.row_stride : 0;
  }
  const auto shows = [&](int i) {
    return Config::kAdditiveMask
               ? addends.shows(ptx::element_of<Config::kBiasType>(elements + i, 0))
               : elements[i] != 0;
  };
  // In most of a mask, a lane's elements are all the same.
  u32 differences = 0;
  UNROLL for (const u32 element : elements) differences |= element ^ elements[0];
  if (kRows > 1 && __all_sync(kAllLanes, differences == 0)) return shows(0) ? ~0u : 0;
  u32 bits = 0;
  UNROLL for (int i = 0; i < 2 * kRows; ++i) {
    if (shows(i)) bits |= 1u << i;
  }
  return bits;
}

// Those of such bits that the band shows too.
DEVICE u32 within_band(const SummariseMaskArguments& args, int row, int column, u32 bits) {
  const BandMask<true, true> band(args.band, whole_entry(args.sequences, 0), true);
  const auto rows_of_key = [&](int key) {
    const auto bit = [&](int query) { return 2 * min(max(query - row, 0), kStripRows); };
    return key < args.columns ? bits_between(bit(band.begin(key)), bit(band.end(key))) : 0;
  };
  return bits & ((rows_of_key(column) & 0x55555555) | (rows_of_key(column + 1) & 0xaaaaaaaa));
}

// A word of a strip of queries holds one step of each of four strips of keys, transposed.
DEVICE void write_for_keys(const MaskLines& lines, u32 plane, int strip, int word, u32 hidden) {
  const int key = row_in_warp(0);
  u32 steps = 0;
  UNROLL for (int query = 0; query < 2; ++query) {
    const u32 x = __shfl_sync(kAllLanes, hidden, 4 * column_in_warp(query) + key / 2) >> key % 2;
    steps |= ((x & 0x41414141) | (x & 0x04040404) << 2 | (x & 0x10101010) >> 2) << query;
  }
  const u32 last = min(u32(4 * word + 3), lines.last_strip);
  NO_UNROLL for (u32 own = 4 * word; own <= last; ++own, steps >>= 8) {
    const u32 line = plane * lines.plane_step + own * lines.strip_step + strip / 4;
    u32* const to = lines.words + u64(line) * kWarpSize + lane();
    if (lines.word_step == 0) {
      *to = (steps & 0xff) * 0x01010101;
    } else {
      reinterpret_cast<unsigned char*>(to)[strip % 4] = steps;
    }
  }
}

// What some lanes have found in a strip.
struct Findings {
  Shown shown;
  u32 seeing_rows = 0;  // two bits for each, of which one is set if it sees a key
  float highest_lowered = -infinity();

  template <class Config>
  DEVICE void include_other_lanes() {
    shown.include_other_lanes();
    NO_UNROLL for (int distance = 1; Config::kAdditiveMask && distance < kWarpSize; distance *= 2) {
      seeing_rows |= __shfl_xor_sync(kAllLanes, seeing_rows, distance);
      highest_lowered =
          fmaxf(highest_lowered, __shfl_xor_sync(kAllLanes, highest_lowered, distance));
    }
  }

  // A row that sees none but lowered keys owes its result to those, so its strip has no gap.
  DEVICE StripSummary summary(int rows) const {
    const u32 blind_rows = ~(seeing_rows | seeing_rows >> 1) & 0x55555555 & ptx::low_bits(2 * rows);
    const float lowest_shown = shown.has_values ? kHighestLowered : 0;
    const float gap =
        blind_rows != 0 && highest_lowered > -infinity() ? 0 : lowest_shown - highest_lowered;
    return {shown.begin, shown.end, shown.cells, gap, shown.has_values};
  }
};

template <class Config>
DEVICE Findings read_strip(const SummariseMaskArguments& args, u32 plane, int strip,
                           int first_word) {
  const MaskSummary& summary = args.summary;
  const u32 outer = divide(plane, args.heads);
  const u32 batch = divide(outer, args.groups);
  const char* const data = address(args.mask, batch, outer - batch * args.groups.value,
                                   plane - outer * args.heads.value, 0);
  const int row = strip * kStripRows;
  Findings found;
  Addends addends;
  NO_UNROLL for (int word = first_word; word * kWordColumns < args.columns;
                 word += args.strip_warps.value) {
    const int column = word * kWordColumns + 2 * lane();
    const u32 shown = args.rows == 1
                          ? shown_in_columns<Config, 1>(args, data, 0, column, addends) * 0x55555555
                          : shown_in_columns<Config, kStripRows>(args, data, row, column, addends);
    const u32 hidden = own_hidden_bits(shown, lane());
    const MaskLines& lines = summary.of_queries;
    const u32 line = plane * lines.plane_step + strip * lines.strip_step + word;
    lines.words[u64(line) * kWarpSize + lane()] = hidden;
    if (summary.of_keys.words) write_for_keys(summary.of_keys, plane, strip, word, hidden);
    if (shown != 0 && column < args.columns) {
      const int end = args.columns == 1 ? args.sequences.keys : min(column + 2, args.columns);
      found.shown.include({column, end, cells_between(column, end, summary.key_cell_shift)});
    }
    if (Config::kAdditiveMask) found.seeing_rows |= within_band(args, row, column, shown);
  }
  found.shown.has_values = addends.value_bits << 1 != 0;
  found.highest_lowered = addends.highest_lowered;
  return found;
}

// Fetching this kernel's instructions takes most of a small mask's time, so its loops stay rolled.
template <class Config>
DEVICE void summarise_mask(const SummariseMaskArguments& args) {
  constexpr int kWarps = kSummaryThreads / kWarpSize;
  alignas(Findings) __shared__ char shared[kWarps * sizeof(Findings)];
  auto* const of_warps = reinterpret_cast<Findings*>(shared);
  clear_in_passing(args.tickets);
  if constexpr (Config::kAdditiveMask) {
    if (blockIdx.x >= args.strip_blocks)
      return find_magnitudes<Config::kBiasType>(args, blockIdx.x - args.strip_blocks);
  }
  const int warp = warp_index();
  const u32 sharers = args.strip_warps.value;
  const u32 index = divide(blockIdx.x * kWarps + warp, args.strip_warps);
  const u32 plane = divide(index, args.strips);
  const int strip = index - plane * args.strips.value;
  Findings found;
  if (index < args.all_strips) found = read_strip<Config>(args, plane, strip, warp & (sharers - 1));
  NO_UNROLL for (bool is_of_one_warp = true;; is_of_one_warp = false) {
    found.include_other_lanes<Config>();
    if (!is_of_one_warp || sharers == 1) break;
    if (lane() == 0) of_warps[warp] = found;
    __syncthreads();  // every warp's findings are there
    found = of_warps[(warp & -sharers) + (lane() & (sharers - 1))];
  }
  if (index < args.all_strips && (warp & (sharers - 1)) == 0 && lane() == 0)
    args.summary.strip_summaries[index] =
        found.summary(min(args.rows - strip * kStripRows, kStripRows));
}

}  // namespace attnjit::kernel
