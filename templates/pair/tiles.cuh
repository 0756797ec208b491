// The matrices in shared memory. Tensor maps count halves, whatever the type, and their axes are
// the column, the row, the batch slice, the head and the outer index.
#pragma once

#include "pair/layout.h"
#include "pair/work_item.cuh"
#include "sm90/tile.cuh"

namespace attnjit::kernel::pair {

template <int kRows, int kHalves>
using NarrowTile = sm90::SharedTile<kRows, kHalves, narrow_row_bytes(kHalves)>;

DEVICE void load_box(u32 to, u32 barrier, const MappedTensor& tensor, const WorkItem& item,
                     int column, int row, int slice) {
  ptx::tma_load(to, barrier, tensor.map, column, row, slice, item.head, item.outer);
}

// The same rows of each slice, in one box.
template <int kSlices, int kRows, int kColumns>
struct SliceTiles {
  static constexpr int kWidth = kColumns;
  static constexpr int kRowBytes = narrow_row_bytes(kColumns);

  u32 address;

  template <int kPartRows>
  DEVICE NarrowTile<kPartRows, kColumns> part(int slice, int row) const {
    return {address + (slice * kRows + row) * kRowBytes};
  }

  DEVICE void load(u32 barrier, const MappedTensor& tensor, const WorkItem& item, int row) const {
    if (kColumns > 0) load_box(address, barrier, tensor, item, 0, row, item.first_slice);
  }
};

// A warp's rows of the bias in one step, as it reads them.
template <class Config>
struct PackedBias {
  static constexpr int kHalves = Config::kBias ? bytes_of(Config::kBiasType) / 2 : 0;

  u32 words[Config::kStepN / 2];

  DEVICE Accumulator<Config::kStepN> unpacked() const {
    Accumulator<Config::kStepN> bias{};
    UNROLL for (int i = 0; i < bias.kValues && Config::kBias; ++i) {
      bias.values[i] = ptx::element_of<Config::kBiasType>(words, i);
    }
    return bias;
  }

  DEVICE Accumulator<Config::kStepN> in_log2() const {
    auto bias = unpacked();
    bias.scale_rows({kLog2E, kLog2E});
    return bias;
  }
};

template <class Config>
constexpr Sizes sizes_of() {
  return {.head_size = Config::kHeadSize,
          .value_size = Config::kValueSize,
          .bias_halves = PackedBias<Config>::kHalves,
          .block_m = Config::kBlockM,
          .block_n = Config::kBlockN,
          .step_n = Config::kStepN,
          .slices = Config::kSlices,
          .warp_slices = Config::kWarpSlices,
          .stages = Config::kStages,
          .tile_stages = Config::kTileStages,
          .key_rows = Config::kKeyRows,
          .score_gradient = Config::kScoreGradient,
          .sums_bias = Config::kSumsBias,
          .short_cut = Config::kShortCut,
          .epilogue_buffers = Config::kEpilogueBuffers};
}

// The bias of a tile and some columns. Its rows are queries, whichever side is resident.
template <class Config, int kColumns>
struct BiasTile {
  static constexpr bool kKeyRows = Config::kKeyRows;
  static constexpr int kHalves = PackedBias<Config>::kHalves;
  static constexpr BiasPanels kPanels = bias_panels(sizes_of<Config>(), kColumns);
  static constexpr int kBytes = kPanels.bytes();
  static constexpr int kRowBytes = kPanels.row_bytes;
  static constexpr int kPanelBytes = kPanels.rows * kRowBytes;

  u32 address;

  DEVICE void load(u32 barrier, const MainloopArguments& mainloop, const WorkItem& item,
                   int column) const {
    UNROLL for (int p = 0; p < kPanels.count; ++p) {
      load_box(address + p * kPanelBytes, barrier, mainloop.staged_bias, item,
               kHalves * (kKeyRows ? item.row : column) + p * kRowBytes / 2,
               kKeyRows ? column : item.row, 0);
    }
  }

  // Where a lane's reads start. The swizzle is an XOR, so the others are a constant away.
  DEVICE static u32 lane_offset(int warp_row) {
    u32 offset;
    if constexpr (kHalves == 2) {
      const u32 row = warp_row + row_in_warp(0);
      const u32 key = kKeyRows ? row : column_in_warp(0);
      offset = chunk(kKeyRows ? column_in_warp(0) : row, key / 4) + key % 4 * 4;
    } else if constexpr (kKeyRows) {
      offset = chunk(lane() / 16 * 8 + lane() % 8, warp_row / 8 + lane() / 8 % 2);
    } else {
      offset = chunk(warp_row + lane() % 16, lane() / 16);
    }
    ptx::pin(offset);
    return offset;
  }

  // A warp's rows of one step.
  DEVICE PackedBias<Config> read(u32 lane_offset, int column) const {
    // So many queries and keys from the lane's first.
    const auto at = [&](int queries, int keys) {
      const int bytes = 2 * kHalves * keys;
      return ((address + lane_offset) ^ (bytes % kRowBytes) ^ (queries % 2 * kChunkBytes)) +
             queries * kRowBytes + bytes / kRowBytes * kPanelBytes;
    };
    PackedBias<Config> bias{};
    if constexpr (kHalves == 2) {
      UNROLL for (int i = 0; i < Config::kStepN / 2; i += 2) {
        const int row = i / 2 % 2 * 8;
        const int own = column + i / 4 * 8;
        if constexpr (kKeyRows) {
          bias.words[i] = ptx::load_shared(at(own, row));
          bias.words[i + 1] = ptx::load_shared(at(own + 1, row));
        } else {
          float pair[2];
          ptx::load_shared(pair[0], pair[1], at(row, own));
          bias.words[i] = __float_as_uint(pair[0]);
          bias.words[i + 1] = __float_as_uint(pair[1]);
        }
      }
    } else if constexpr (kHalves == 1) {
      UNROLL for (int first = 0; first < Config::kStepN; first += kStepDepth) {
        u32 pairs[4];
        if constexpr (kKeyRows) {
          ptx::load_transposed_matrices(pairs, at(column + first, 0));
        } else {
          ptx::load_matrices(pairs, at(0, column + first));
        }
        UNROLL for (int i = 0; i < 4; ++i) bias.words[first / 4 + i] = pairs[i];
      }
    }
    return bias;
  }

  // The reverse of `read`, for a 16-bit bias with keys resident.
  template <Element kType>
  DEVICE void write(u32 lane_offset, int column, Operand<kType, Config::kStepN> pairs) const {
    UNROLL for (int step = 0; step < pairs.kSteps; ++step) {
      UNROLL for (u32& pair : pairs.steps[step]) pair = ptx::transpose_pairs(pair);
      ptx::store_matrices(address + lane_offset + (column + step * kStepDepth) * kRowBytes,
                          pairs.steps[step]);
    }
  }

  // Its offset in the tile.
  DEVICE static u32 chunk(u32 row, u32 index) {
    constexpr u32 kChunks = kRowBytes / kChunkBytes;
    return index / kChunks * kPanelBytes + swizzled<kRowBytes>(row, index % kChunks);
  }
};

}  // namespace attnjit::kernel::pair
