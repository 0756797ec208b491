// Dropout, as a function of seed, offset, sequence, head, query and key, and of nothing else.
//
// One Philox call gives a 15-bit draw for each of the eight scores that a thread holds of a 16x16
// block: queries i and i + 8, and keys j, j + 1, j + 8 and j + 9. docs/training.md has the rest.
#pragma once

#include "core/fragment.cuh"
#include "indexing/sequence.cuh"
#include "ptx/math.cuh"

namespace attnjit::kernel {

constexpr u32 kLowKeyStep = 0x9E3779B9;
constexpr u32 kHighKeyStep = 0xBB67AE85;

// Philox4x32 with seven rounds.
DEVICE void philox(u32 (&words)[4], u64 key) {
  UNROLL for (u32 round = 0; round < 7; ++round) {
    const u64 first = ptx::wide_product(words[0], 0xD2511F53);
    const u64 second = ptx::wide_product(words[2], 0xCD9E8D57);
    words[0] = u32(second >> 32) ^ words[1] ^ (u32(key) + round * kLowKeyStep);
    words[1] = u32(second);
    words[2] = u32(first >> 32) ^ words[3] ^ (u32(key >> 32) + round * kHighKeyStep);
    words[3] = u32(first);
  }
}

// A draw is the low 15 bits of half a word. In the result, the top bit of each half says whether
// its score is kept: adding the number of kept draws carries into it for just that many.
DEVICE u32 keep_bits_of(const DropoutOptions& options, u32 draws) {
  return (draws & 0x7fff7fff) + options.kept_draws;
}

DEVICE bool is_kept(u32 keep_bits, bool high) { return keep_bits & (high ? 0x80000000 : 0x8000); }

// Draws are ordered as the magnitudes of f16 numbers, so from sm_90 on one instruction compares a
// pair. The highest ones are NaN, and cannot serve as the threshold. At rates above a half, `flip`
// therefore reverses the draws' order, and then the result. Both fit into instructions that are
// there anyway.
DEVICE void drop_pair(const DropoutOptions& options, u32& pair, u32 draws) {
  pair &= __CUDA_ARCH__ >= 900
              ? ptx::magnitudes_not_below(draws ^ options.flip, options.threshold) ^ options.flip
              : ptx::spread_signs(keep_bits_of(options, draws));
}

DEVICE void drop_pair(const DropoutOptions& options, Pair<Element::f32>& pair, u32 draws) {
  const u32 keep_bits = keep_bits_of(options, draws);
  pair = {is_kept(keep_bits, false) ? pair.low : 0, is_kept(keep_bits, true) ? pair.high : 0};
}

// The draws of one head of one sequence. A first call picks its stream, so that those for scores
// can use a constant key, which costs no registers.
class DropoutStream {
 public:
  DropoutStream() = default;

  DEVICE DropoutStream(const DropoutOptions& options, int sequence, int head) {
    const u64 offset = options.offset + (options.state ? options.state[1] : 0);
    u32 words[4] = {u32(offset), u32(offset >> 32), u32(sequence), u32(head)};
    philox(words, options.seed + (options.state ? options.state[0] : 0));
    stream_[0] = words[0];
    stream_[1] = words[1];
  }

  DEVICE bool keeps(const DropoutOptions& options, int query, int key) const {
    u32 words[4];
    draw(words, query & ~8, key & ~9);
    const u32 draws =
        key & 8 ? (query & 8 ? words[3] : words[2]) : (query & 8 ? words[1] : words[0]);
    return is_kept(keep_bits_of(options, draws), key & 1);
  }

  // The keep bits for one step of a warp's columns, laid out as an operand.
  template <bool kKeyRows>
  DEVICE void draw_keep_bits(const DropoutOptions& options, u32 (&keep_bits)[4], const Place& warp,
                             int step) const {
    u32 words[4];
    draw_step<kKeyRows>(words, warp, step);
    UNROLL for (int i = 0; i < 4; ++i) {
      const u32 own = keep_bits_of(options, words[kKeyRows ? i % 2 * 2 + i / 2 : i]);
      keep_bits[i] = kKeyRows ? ptx::transpose_pairs(own) : own;
    }
  }

  // Zeroes the dropped weights of one step, when queries are rows.
  template <class Weights>
  DEVICE void drop(const DropoutOptions& options, Weights (&pairs)[4], const Place& warp,
                   int step) const {
    u32 words[4];
    draw_step<false>(words, warp, step);
    UNROLL for (int i = 0; i < 4; ++i) drop_pair(options, pairs[i], words[i]);
  }

 private:
  template <bool kKeyRows>
  DEVICE void draw_step(u32 (&words)[4], const Place& warp, int step) const {
    const int column = warp.column + step * kStepDepth;
    draw(words, (kKeyRows ? column : warp.row) + row_in_warp(0),
         (kKeyRows ? warp.row : column) + column_in_warp(0));
  }

  DEVICE void draw(u32 (&words)[4], int query, int key) const {
    // This key is zero in the last round, which leaves that instruction room for a mask or flip.
    constexpr u64 kKey = u64(0u - 6 * kHighKeyStep) << 32 | (0u - 6 * kLowKeyStep);
    words[0] = query;
    words[1] = key;
    words[2] = stream_[0];
    words[3] = stream_[1];
    philox(words, kKey);
  }

  u32 stream_[2];
};

template <class Config>
DEVICE DropoutStream dropout_stream(const Call& call, const Place& place) {
  return Config::kDropout ? DropoutStream(call.dropout, place.sequence.index, place.head)
                          : DropoutStream();
}

// What the softmax calls to finish each step's weights.
template <class Config>
DEVICE auto dropper(const Call& call, const DropoutStream& stream, const Place& warp) {
  return [&call, &stream, place = warp](Pair<Config::kType>(&pairs)[4], int step) mutable {
    if (!Config::kDropout) return;
    // The pins keep the draws among the exponentials, which use other units. The compiler would
    // move them out of the softmax's loop.
    if (step == 0) ptx::pin(place.column);
    stream.drop(call.dropout, pairs, place, step);
    ptx::pin(pairs);
  };
}

}  // namespace attnjit::kernel
