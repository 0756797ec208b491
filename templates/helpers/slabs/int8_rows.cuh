// Rounds queries and keys to int8, with a scale for each row.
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
  const float fraction = table.fractions ? table.fractions[slot] : 0;
  const char* const mean =
      fraction != 0 ? table.means + u64(slot) * common_key_columns(Config::kHeadSize) * 2 : nullptr;
  UNROLL for (int half = 0; half < 2; ++half) {
    EightElements<Config> own;
    own.load(mean, RowShare<Config>::column() + 8 * half, Config::kHeadSize);
    UNROLL for (int i = 0; i < 8; ++i) part[8 * half + i] = fraction * own[i];
  }
}

struct Int8Row {
  Chunk bytes;  // this lane's
  float scale;  // NaN or infinite if any element is
  float product_with_common_part;
};

// Calls action(row, Int8Row) for each that this lane shares.
template <class Config, bool kOfKeys, class Action>
DEVICE void for_each_int8_row(const WriteSlabsArguments& args, const SlabRows& rows,
                              Action action) {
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
    float x[kChunkBytes];
    float product = 0;
    UNROLL for (int i = 0; i < kChunkBytes; ++i) {
      x[i] = given[round][i / 8][i % 8];
      kOfKeys ? x[i] -= common[i] : product = fmaf(x[i], common[i], product);
    }
    if (!kOfKeys) product = Share::reduce(product, [](float a, float b) { return a + b; });
    rotate(x);
    float largest = 0x1p-110f;  // so that its inverse is finite
    UNROLL for (const float own : x) largest = ptx::max_or_nan(largest, fabsf(own));
    largest = Share::reduce(largest, [](float a, float b) { return ptx::max_or_nan(a, b); });

    // Adding this leaves the nearest integer in the lowest bits.
    constexpr float kRounder = 0x1.8p23f;
    const float scale = largest * (1.f / 127);
    const float inverse = ptx::reciprocal(scale);
    const auto bits = [&](int i) { return __float_as_uint(fmaf(x[i], inverse, kRounder)); };
    Chunk bytes;
    UNROLL for (int w = 0; w < 4; ++w) {
      bytes.words[w] =
          ptx::pick_bytes<0x5410>(ptx::pick_bytes<0x40>(bits(4 * w), bits(4 * w + 1)),
                                  ptx::pick_bytes<0x40>(bits(4 * w + 2), bits(4 * w + 3)));
    }
    action(Share::row(round), Int8Row{bytes, scale, product});
  }
}

}  // namespace attnjit::kernel
