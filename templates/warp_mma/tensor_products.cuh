// The two kinds of product in attention, on the tensor cores. A warp owns one or more strips of 16
// rows, which share each right factor that it reads.
#pragma once

#include "ptx/mma.cuh"
#include "warp_mma/tile.cuh"

namespace attnjit::kernel::warp_mma {

// A step of a factor. At full accuracy, an f32 is a TF32 number and a small rest. One product takes
// the former, and a second, in bf16, takes each side's rest times the other side.
template <class Config, bool kIsLeft>
struct Factor {
  static constexpr bool kIsSplit = Config::kType == Element::f32 && !Config::kTf32;

  u32 main[4];
  u32 cross[4];

  DEVICE void convert(const u32 (&words)[4]) {
    UNROLL for (int i = 0; i < 4; ++i) {
      main[i] = Config::kTf32 ? ptx::round_to_tf32(words[i]) : words[i];
      if constexpr (kIsSplit) {
        // Raised by about half of TF32's last place, a number is rounded when its other bits are
        // ignored. That halves the rest, and done this way it cannot overflow.
        const float whole = __uint_as_float(words[i]);
        main[i] = __float_as_uint(__fmul_rz(whole, 1 + 0x1.7p-12f));
        const float rest = whole - __uint_as_float(main[i] & ptx::kTf32Bits);
        // The order goes by side, so that transposed scores equal the forward's bit for bit.
        cross[i] = kIsLeft == Config::kKeyRows ? ptx::pack_finite(whole, rest)
                                               : ptx::pack_finite(rest, whole);
      }
    }
  }
};

// Adds to eight columns, from one of the two halves of `right`.
template <class Config>
DEVICE void add_product(float* sums, const Factor<Config, true>& left,
                        const Factor<Config, false>& right, int half) {
  if constexpr (Factor<Config, true>::kIsSplit) {
    ptx::mma<Element::bf16>(sums, left.cross, right.cross + 2 * half);
  }
  ptx::mma<Config::kType>(sums, left.main, right.main + 2 * half);
}

// sums += rows * block^T
template <class Config, int kStrips, int kBlockRows, class Rows, class Block>
DEVICE void multiply(Accumulator<kBlockRows> (&sums)[kStrips], const Rows& rows,
                     const Block& block) {
  u32 words[4];
  UNROLL for (int step = 0; step < Block::kSteps; ++step) {
    Factor<Config, true> left[kStrips];
    UNROLL for (int s = 0; s < kStrips; ++s) {
      rows.read_left(words, s * kStripRows, step);
      left[s].convert(words);
    }
    UNROLL for (int row = 0; row < kBlockRows; row += 16) {
      Factor<Config, false> right;
      block.read_right(words, row, step);
      right.convert(words);
      UNROLL for (int i = 0; i < 2 * kStrips; ++i) {
        add_product(sums[i / 2].values + row / 2 + i % 2 * 4, left[i / 2], right, i % 2);
      }
    }
  }
}

// A lane's pair of weights is of rows 2t and 2t + 1. TF32 takes rows t and t + 4, but any order
// will do if the block is read in it too.
template <class Config, int kStrips, int kColumns, class Block>
DEVICE void accumulate_floats(Accumulator<kColumns> (&sums)[kStrips],
                              const Pair<Element::f32> (&pairs)[kStrips][4], const Block& block) {
  Factor<Config, true> left[kStrips][2];
  UNROLL for (int i = 0; i < 2 * kStrips; ++i) {
    const Pair<Element::f32>* const rows = pairs[i / 2] + i % 2 * 2;
    left[i / 2][i % 2].convert({__float_as_uint(rows[0].low), __float_as_uint(rows[1].low),
                                __float_as_uint(rows[0].high), __float_as_uint(rows[1].high)});
  }
  const u32 first = block.chunk(2 * lane_in_quad(), 0) + lane() / 4 * 4;
  UNROLL for (int column = 0; column < kColumns; column += 8) {
    u32 words[4];
    UNROLL for (int i = 0; i < 4; ++i) {
      words[i] = ptx::load_shared(first + (i / 2 * 8 + i % 2) * Block::kRowBytes + column * 4);
    }
    Factor<Config, false> right;
    right.convert(words);
    UNROLL for (int s = 0; s < kStrips; ++s) {
      // Tensor cores round towards zero, which would bias a long sum.
      float part[4] = {};
      float* const own = sums[s].values + column / 2;
      UNROLL for (int half = 0; half < 2; ++half) {
        add_product(Config::kTf32 ? own : part, left[s][half], right, half);
      }
      UNROLL for (int i = 0; i < 4 && !Config::kTf32; ++i) own[i] += part[i];
    }
  }
}

template <class Config, int kStrips, int kColumns, class Block>
DEVICE void accumulate_halves(Accumulator<kColumns> (&sums)[kStrips],
                              const u32 (&pairs)[kStrips][4], const Block& block) {
  UNROLL for (int column = 0; column < kColumns; column += 16) {
    u32 words[4];
    block.read_right_transposed(words, 0, column / 16);
    UNROLL for (int i = 0; i < 2 * kStrips; ++i) {
      if (column + i % 2 * 8 >= kColumns) continue;
      ptx::mma<Config::kType>(sums[i / 2].values + column / 2 + i % 2 * 4, pairs[i / 2],
                              words + i % 2 * 2);
    }
  }
}

// sums += factors * block
template <class Config, int kStrips, int kColumns, int kBlockRows, class Block>
DEVICE void accumulate(Accumulator<kColumns> (&sums)[kStrips],
                       const Operand<Config::kType, kBlockRows> (&factors)[kStrips],
                       const Block& block) {
  UNROLL for (int step = 0; step < factors[0].kSteps; ++step) {
    Pair<Config::kType> pairs[kStrips][4];
    UNROLL for (int i = 0; i < 4 * kStrips; ++i) {
      pairs[i / 4][i % 4] = factors[i / 4].steps[step][i % 4];
    }
    if constexpr (Config::kType == Element::f32) {
      accumulate_floats<Config>(sums, pairs, block.from_row(step * kStepDepth));
    } else {
      accumulate_halves<Config>(sums, pairs, block.from_row(step * kStepDepth));
    }
  }
}

}  // namespace attnjit::kernel::warp_mma
