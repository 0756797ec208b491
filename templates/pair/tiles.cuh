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

// The bias of a tile and some columns. Its rows are queries, whichever side is resident.
template <class Config, int kColumns>
struct BiasTile {
  static constexpr bool kKeyRows = Config::kKeyRows;
  static constexpr int kHalves = PackedBias<Config>::kHalves;
  using Shared = NarrowTile<kKeyRows ? kColumns : Config::kBlockM,
                            kHalves*(kKeyRows ? Config::kBlockM : kColumns)>;
  static constexpr int kBytes = Shared::kBytes;

  u32 address;

  DEVICE void load(u32 barrier, const MainloopArguments& mainloop, const WorkItem& item,
                   int column) const {
    UNROLL for (int p = 0; p < Shared::kPanels; ++p) {
      load_box(address + p * Shared::kPanelBytes, barrier, mainloop.staged_bias, item,
               kHalves * (kKeyRows ? item.row : column) + p * Shared::kPanelColumns,
               kKeyRows ? column : item.row, 0);
    }
  }

  // Where a lane's reads start. The swizzle is an XOR, so the others are a constant away.
  DEVICE static u32 lane_offset(int warp_row) {
    const Shared tile{0};
    u32 offset;
    if constexpr (kHalves == 2) {
      const u32 row = warp_row + row_in_warp(0);
      const u32 key = kKeyRows ? row : column_in_warp(0);
      offset = tile.chunk(kKeyRows ? column_in_warp(0) : row, key / 4) + key % 4 * 4;
    } else if constexpr (kKeyRows) {
      offset = tile.chunk(lane() / 16 * 8 + lane() % 8, warp_row / 8 + lane() / 8 % 2);
    } else {
      offset = tile.chunk(warp_row + lane() % 16, lane() / 16);
    }
    ptx::pin(offset);
    return offset;
  }

  // A warp's rows of one step.
  DEVICE PackedBias<Config> read(u32 lane_offset, int column) const {
    // So many queries and keys from the lane's first.
    const auto at = [&](int queries, int keys) {
      constexpr int kRowBytes = 2 * Shared::kPanelColumns;
      const int bytes = 2 * kHalves * keys;
      return ((address + lane_offset) ^ (bytes % kRowBytes) ^ (queries % 2 * kChunkBytes)) +
             queries * kRowBytes + bytes / kRowBytes * Shared::kPanelBytes;
    };
    PackedBias<Config> bias{};
    if constexpr (kHalves == 2) {
      UNROLL for (int i = 0; i < Config::kStepN / 2; ++i) {
        const int row = i / 2 % 2 * 8;
        const int own = column + i / 4 * 8 + i % 2;
        bias.words[i] = ptx::load_shared(kKeyRows ? at(own, row) : at(row, own));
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
};

}  // namespace attnjit::kernel::pair
