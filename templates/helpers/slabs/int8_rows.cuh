// Rounds queries and keys to int8. Each query has a scale. The 32 keys of a slab whose scores go to
// the same lane of a quad share one, which then costs the main loop nothing.
//
// Two changes that leave the scores as they are make the rounding finer. The part c that a head's
// keys have in common is taken off them, and q . c is kept in f32 to be added back. Then every 32
// columns of both are rotated by a Hadamard matrix, which spreads an outlier over all of them.
#pragma once

#include "helpers/slabs/slab_rows.cuh"
#include "scores/residue.cuh"

namespace attnjit::kernel {

constexpr float kRotationGain = 32;  // of a product, since the matrix is not normalised

// Two neighbouring lanes hold the 32 columns.
DEVICE void rotate(float (&x)[kChunkBytes]) {
  // Without these, a row of equal numbers would end up in one column.
  constexpr u32 kSigns = 0x7888;
  UNROLL for (int i = 0; i < kChunkBytes; ++i) x[i] = kSigns >> i & 1 ? -x[i] : x[i];
  UNROLL for (int distance = 1; distance < kChunkBytes; distance *= 2) {
    UNROLL for (int i = 0; i < kChunkBytes; ++i) {
      if (i & distance) continue;
      const float other = x[i + distance];
      x[i + distance] = x[i] - other;
      x[i] += other;
    }
  }
  const float sign = lane() % 2 ? -1 : 1;
  UNROLL for (float& own : x) own = fmaf(own, sign, __shfl_xor_sync(kAllLanes, own, 1));
}

// This lane's columns of c. A group's keys are stored once, so its first query head decides.
template <class Config>
DEVICE void read_common_part(float (&part)[kChunkBytes], const WriteSlabsArguments& args,
                             const Sequence& sequence, int key_head) {
  const CommonKeys& table = args.common_keys;
  const u32 slot =
      common_keys_slot(table, {sequence, int(key_head * args.call.heads.gqa_ratio.value), 0, 0});
  const float fraction = !Config::kE4m3Inputs && table.fractions ? table.fractions[slot] : 0;
  const char* const mean =
      fraction != 0 ? table.means + u64(slot) * common_key_columns(Config::kHeadSize) * 2 : nullptr;
  UNROLL for (int half = 0; half < 2; ++half) {
    EightElements<Config> own;
    own.load(mean, RowShare<Config>::column() + 8 * half, Config::kHeadSize);
    UNROLL for (int i = 0; i < 8; ++i) part[8 * half + i] = fraction * own[i];
  }
}

// A lane's columns of a rotated row. They wait for their scale in f16, which halves their
// registers.
struct RotatedRow {
  u32 pairs[kChunkBytes / 2];  // from -127 to 127
  float unit;                  // what they are multiplied by; not finite if any element is not
  float product_with_common_part;

  // Of the pairs times a factor from -1 to 1.
  DEVICE Chunk bytes(float factor) const {
    constexpr u32 kRounders = 0x66006600;  // 1536, which leaves the nearest integer in the low byte
    const u32 factors = ptx::pack<Element::f16>(factor, factor);
    const auto rounded = [&](int i) {
      return ptx::multiply_add_halves(pairs[i], factors, kRounders);
    };
    Chunk chunk;
    UNROLL for (int w = 0; w < 4; ++w) {
      chunk.words[w] = ptx::pick_bytes<0x6420>(rounded(2 * w), rounded(2 * w + 1));
    }
    return chunk;
  }
};

// Those that this lane shares.
template <class Config, bool kOfKeys>
DEVICE void read_rotated(RotatedRow (&rotated)[RowShare<Config>::kRounds],
                         const WriteSlabsArguments& args, const SlabRows& rows) {
  using Share = RowShare<Config>;
  EightElements<Config> given[Share::kRounds][2];
  UNROLL for (int round = 0; round < Share::kRounds; ++round) {
    const char* const row = rows.at(kOfKeys ? args.k : args.q, Share::row(round));
    UNROLL for (int half = 0; half < 2; ++half) {
      given[round][half].load(row, Share::column() + 8 * half, Config::kHeadSize);
    }
  }
  float common[kChunkBytes];
  read_common_part<Config>(common, args, rows.sequence,
                           kOfKeys ? rows.head : divide(rows.head, args.call.heads.gqa_ratio));

  UNROLL for (int round = 0; round < Share::kRounds; ++round) {
    const int row = Share::row(round);
    const bool is_used = rows.has(row);
    const float scale = !Config::kE4m3Inputs || !is_used ? 1
                        : kOfKeys ? rows.scale(args.k_scales, args.key_heads, row)
                                  : rows.scale(args.q_scales, args.call.heads, row);
    float x[kChunkBytes];
    float product = 0;
    UNROLL for (int i = 0; i < kChunkBytes; ++i) {
      x[i] = given[round][i / 8][i % 8] * scale;
      kOfKeys ? x[i] = fmaf(common[i], is_used ? -1 : 0, x[i])
              : product = fmaf(x[i], common[i], product);
    }
    rotate(x);
    float largest = 0x1p-110f;  // so that its inverse is finite
    UNROLL for (const float own : x) largest = ptx::max_or_nan(largest, fabsf(own));

    RotatedRow& own = rotated[round];
    own.product_with_common_part =
        kOfKeys ? 0 : Share::reduce(product, [](float a, float b) { return a + b; });
    own.unit = Share::reduce(largest, [](float a, float b) { return ptx::max_or_nan(a, b); }) *
               (1.f / 127);
    const float inverse = ptx::reciprocal(own.unit);
    UNROLL for (int i = 0; i < kChunkBytes; i += 2) {
      own.pairs[i / 2] = ptx::pack<Element::f16>(x[i] * inverse, x[i + 1] * inverse);
    }
  }
}

// For all threads, once.
template <class Config>
DEVICE void write_int8_keys(const WriteSlabsArguments& args, const SlabRows& rows) {
  using Share = RowShare<Config>;
  RotatedRow rotated[Share::kRounds];
  read_rotated<Config, true>(rotated, args, rows);

  // Keys 2t and 2t + 1 of every eight share a scale, and so do all of one thread's.
  constexpr int kRoundRows = kSlabKeys / Share::kRounds;
  __shared__ float units[kRoundRows];
  float scale = 0;
  UNROLL for (const RotatedRow& row : rotated) scale = ptx::max_or_nan(scale, row.unit);
  if (Share::column() == 0) units[Share::row(0)] = scale;
  __syncthreads();  // every row's is there
  const int group = Share::row(0) % 8 / 2;
  UNROLL for (int i = 0; i < kRoundRows / 4; ++i) {
    scale = ptx::max_or_nan(scale, units[i / 2 * 8 + 2 * group + i % 2]);
  }

  if (Share::column() == 0 && Share::row(0) == 2 * group)
    rows.scales<Config>(args.value_slabs)[group].of_keys = scale;
  char* const slab = rows.slab(args.key_slabs, kSlabKeys);
  const float inverse = ptx::reciprocal(scale);
  UNROLL for (int round = 0; round < Share::kRounds; ++round) {
    const RotatedRow& own = rotated[round];
    Share::store(slab + Share::row(round) * Share::kColumns, own.bytes(own.unit * inverse));
  }
}

}  // namespace attnjit::kernel
