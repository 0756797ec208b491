// The bias and the key mask in shared memory, and how they change the scores.
#pragma once

#include "pair/share.cuh"
#include "portable/tile.cuh"
#include "score_changes.cuh"

namespace attnjit::kernel::pair {

// The bias of a tile and a block. Its rows are queries, whichever side is resident.
template <class Config>
struct BiasTile {
  static constexpr bool kKeyRows = Config::kKeyRows;
  struct OfBias : Config {
    static constexpr auto kType = Config::kBiasType;
  };
  using Shared = portable::SharedTile<OfBias, kKeyRows ? Config::kBlockN : Config::kBlockM,
                                      !Config::kBias ? 0
                                      : kKeyRows     ? Config::kBlockM
                                                     : Config::kBlockN>;
  static constexpr int kBytes = Shared::kBytes;

  Shared tile;

  DEVICE void load(const Pipeline& pipeline, const Share<Config>& share, int column) const {
    if constexpr (Config::kBias) {
      const Sequence all = whole_entry(pipeline.call.sequences, share.outer);
      tile.template load_chunks<false>(
          pipeline.staged_bias.view,
          {all.queries, kKeyRows ? column : share.row, share.head, share.outer},
          kKeyRows ? share.row : column, all.keys.count);
    }
  }

  // A strip's part, from a column of the block on.
  template <int kColumns>
  DEVICE void read(Accumulator<kColumns>& bias, int strip, int column) const {
    if constexpr (!Config::kBias) {
      bias = {};
    } else if constexpr (Config::kBiasType == Element::f32) {
      UNROLL for (int i = 0; i < bias.kValues; ++i) {
        const int row = strip * kWarpRows + row_in_warp(i % 2);
        const int own = column + column_in_warp(i / 2);
        bias.at(i % 2, i / 2) = __uint_as_float(
            ptx::load_shared(tile.chunk(kKeyRows ? own : row, 0) + 4 * (kKeyRows ? row : own)));
      }
    } else {
      UNROLL for (int step = 0; step < kColumns / kStepDepth; ++step) {
        u32 pairs[4];
        if constexpr (kKeyRows) {
          tile.read_left_transposed(pairs, column + step * kStepDepth, strip);
        } else {
          tile.read_left(pairs, strip * kWarpRows, column / kStepDepth + step);
        }
        UNROLL for (int i = 0; i < 8; ++i) bias.values[8 * step + i] =
            ptx::element_of<Config::kType>(pairs, i);
      }
    }
  }
};

// Whether the key mask shows a key. Those past the last count as shown.
template <class Config>
DEVICE u32 read_key_mask(const MatrixView& mask, int key, int keys) {
  return Config::kKeyMask && key < keys ? *address<unsigned char>(mask, 0, 0, key) : 1;
}

// What a key adds to its scores.
DEVICE float key_addend(bool exists, u32 is_shown, float masked) {
  return !exists ? -infinity() : is_shown ? 0 : masked;
}

// The addends of a block of keys. Each pair is there twice, so that one read fills both of a
// thread's rows in an accumulator.
template <int kKeys>
struct KeyAddends {
  static constexpr int kBytes = 8 * kKeys;

  u32 address;

  DEVICE void write(u32 key, float addend) const {
    const u32 first = address + key / 2 * 16 + key % 2 * 4;
    ptx::store_shared(first, __float_as_uint(addend));
    ptx::store_shared(first + 8, __float_as_uint(addend));
  }

  template <int kColumns>
  DEVICE void read(Accumulator<kColumns>& addends, int column) const {
    UNROLL for (int i = 0; i < addends.kValues; i += 4) {
      u32 words[4];
      ptx::load_shared(words, address + 8 * (column + 2 * i) + 16 * lane_in_quad());
      UNROLL for (int j = 0; j < 4; ++j) addends.values[i + j] = __uint_as_float(words[j]);
    }
  }
};

// A mask's bytes become addends on their way to shared memory, so they pass through registers. They
// wait there until the stage is about to be taken, which hides the read's latency.
template <class Team, int kKeys>
class KeyAddendLoader {
  static constexpr int kOwnKeys = round_up(kKeys, Team::kThreads) / Team::kThreads;

 public:
  DEVICE explicit KeyAddendLoader(float masked) : masked_(masked) {}

  DEVICE void start(KeyAddends<kKeys> to, const MatrixView& mask, int first_key, int keys) {
    finish();
    to_ = to;
    keys_left_ = keys - first_key;
    UNROLL for (int i = 0; i < kOwnKeys; ++i) is_shown_[i] =
        read_key_mask<Team>(mask, first_key + own_key(i), keys);
  }

  DEVICE void finish() {
    UNROLL for (int i = 0; i < kOwnKeys; ++i) {
      if (keys_left_ > 0 && own_key(i) < kKeys)
        to_.write(own_key(i), key_addend(own_key(i) < keys_left_, is_shown_[i], masked_));
    }
    keys_left_ = 0;
  }

 private:
  DEVICE static int own_key(int i) { return i * Team::kThreads + portable::copier<Team>(); }

  float masked_;
  KeyAddends<kKeys> to_{};
  int keys_left_ = 0;  // zero if nothing waits
  u32 is_shown_[kOwnKeys] = {};
};

// From products to scores, with the roundings of the other families.
template <class Config, int kColumns>
DEVICE void add_mask_and_bias(const Call& call, Accumulator<kColumns>& scores,
                              const Accumulator<kColumns>& addends,
                              const Accumulator<kColumns>& bias) {
  UNROLL for (int i = 0; i < scores.kValues; ++i) {
    float& score = scores.values[i];
    score = scaled_score<Config>(score, call.changes.scale, addends.values[i], bias.values[i]);
    if (!Config::kFiniteKeyMask) score = __fadd_rn(score, addends.values[i]);
  }
}

}  // namespace attnjit::kernel::pair
