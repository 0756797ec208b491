// The producer gathers rows that may lie anywhere, with cp.async. Each warp takes a
// share of a matrix's rows. A lane finds one row's address, and shuffles it to the few lanes that
// copy that row, 64 columns at a time.
#pragma once

#include "ptx/bytes.cuh"
#include "ptx/copy.cuh"
#include "serving/storage.cuh"

namespace attnjit::kernel::serving {

// A lane's row. One that is absent arrives as zeros, and its address is not read.
struct OwnRow {
  const char* address;
  bool is_present;
};

template <class Config, int kRows, int kColumns, int kElementBytes = sm90::kElementBytes>
class Gather {
  using Tile = sm90::SharedTile<kRows, kColumns>;
  static constexpr int kWarpRows = kRows / Config::kProducerWarps;
  static constexpr int kPanelBytes = sm90::kBoxColumns * kElementBytes;  // of a source's row
  static constexpr int kRowLanes = kPanelBytes / kChunkBytes;
  static constexpr int kRoundRows = kWarpSize / kRowLanes;
  static constexpr int kRounds = kWarpRows / kRoundRows;

 public:
  // Which of the matrix's rows this lane must find.
  DEVICE static int own_row() {
    const u32 thread = ptx::thread_read_afresh();
    return first_row(thread) + thread % kWarpSize % kWarpRows;
  }

  DEVICE static bool owns_row() { return lane() < kWarpRows; }  // later lanes repeat earlier ones

  DEVICE static void copy(Tile tile, OwnRow own) {
    const u32 first = first_chunk(tile);
    // Four rows on, the swizzle has flipped one bit.
    copy(own, [&](int round, int panel) {
      return (first ^ round % 2 * kRoundRows * kChunkBytes) + round * kRoundRows * kSwizzleBytes +
             panel * Tile::kPanelBytes;
    });
  }

  // Quantised rows first go to the warp's raw rows.
  DEVICE static void copy_raw(u32 raw, OwnRow own) {
    raw += ptx::lane_read_afresh() * kChunkBytes;
    copy(own, [&](int round, int panel) { return raw_chunk(raw, round, panel); });
  }

  DEVICE static void widen(Tile tile, u32 raw) {
    // Each load comes ahead of its arithmetic, since one warp has nothing else to hide them.
    constexpr int kChunks = kRounds * Tile::kPanels;
    constexpr int kAhead = 1;
    const u32 first = first_chunk(tile);
    raw += ptx::lane_read_afresh() * kChunkBytes;
    u32 bytes[kAhead + 1][4];
    UNROLL for (int i = -kAhead; i < kChunks; ++i) {
      if (const int next = i + kAhead; next < kChunks) {
        ptx::load_shared(bytes[next % (kAhead + 1)],
                         raw_chunk(raw, next / Tile::kPanels, next % Tile::kPanels));
      }
      if (i < 0) continue;
      UNROLL for (int half = 0; half < 2; ++half) {
        u32 pairs[4];
        UNROLL for (int w = 0; w < 2; ++w) {
          const u32 word = bytes[i % (kAhead + 1)][2 * half + w];
          pairs[2 * w] = ptx::widen<Config::kType, Config::kBytes, 0>(word);
          pairs[2 * w + 1] = ptx::widen<Config::kType, Config::kBytes, 1>(word);
        }
        ptx::store_shared((first ^ half * kChunkBytes) +
                              i / Tile::kPanels * kRoundRows * kSwizzleBytes +
                              i % Tile::kPanels * Tile::kPanelBytes,
                          pairs);
      }
    }
  }

 private:
  DEVICE static u32 first_row(u32 thread) { return thread / kWarpSize * kWarpRows; }

  // Where this thread's first chunk goes. Worked out ahead of the loops, such addresses would
  // spill.
  DEVICE static u32 first_chunk(Tile tile) {
    const u32 thread = ptx::thread_read_afresh();
    return tile.chunk(first_row(thread) + thread % kWarpSize / kRowLanes,
                      thread % kRowLanes * (sm90::kElementBytes / kElementBytes));
  }

  DEVICE static u32 raw_chunk(u32 own, int round, int panel) {
    return own + (panel * kRounds + round) * kWarpSize * kChunkBytes;
  }

  template <class Destination>
  DEVICE static void copy(OwnRow own, Destination destination) {
    const u32 own_lane = ptx::lane_read_afresh();
    const int first_byte = own_lane % kRowLanes * kChunkBytes;
    const auto copy_round = [&](int round, int bytes) {
      const char* const row =
          reinterpret_cast<const char*>(__shfl_sync(kAllLanes, reinterpret_cast<u64>(own.address),
                                                    round * kRoundRows + own_lane / kRowLanes));
      UNROLL for (int panel = 0; panel < Tile::kPanels; ++panel) {
        const int byte = panel * kPanelBytes + first_byte;
        if ((panel + 1) * sm90::kBoxColumns <= kColumns || byte < kColumns * kElementBytes)
          ptx::copy_chunk(destination(round, panel), row + byte, bytes);
      }
    };
    const u32 present = __ballot_sync(kAllLanes, own.is_present);
    if (present == kAllLanes) {
      UNROLL for (int round = 0; round < kRounds; ++round) copy_round(round, kChunkBytes);
    } else {
      NO_UNROLL for (int round = 0; round < kRounds; ++round) {
        copy_round(round,
                   (present >> (round * kRoundRows + own_lane / kRowLanes) & 1) * kChunkBytes);
      }
    }
  }
};

}  // namespace attnjit::kernel::serving
