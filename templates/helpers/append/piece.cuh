// Neighbouring elements of a row, which one lane loads, rotates, quantises and stores.
#pragma once

#include "abi/append_arguments.h"
#include "core/view.cuh"
#include "ptx/quantise.cuh"

namespace attnjit::kernel::append {

template <int kSize>
struct alignas(kSize < kChunkBytes ? kSize : kChunkBytes) Words {
  u32 words[kSize / 4];
};

// So many bytes, which move in accesses of up to 16.
template <int kSize>
struct Piece {
  Words<(kSize + 3) / 4 * 4> bits;

  DEVICE static Piece load(const char* from) {
    if constexpr (kSize == 2) {
      return {{{*reinterpret_cast<const unsigned short*>(from)}}};
    } else {
      return {*reinterpret_cast<const Words<kSize>*>(from)};
    }
  }

  DEVICE void store(char* to) const {
    if constexpr (kSize == 1) {
      *reinterpret_cast<unsigned char*>(to) = bits.words[0];
    } else if constexpr (kSize == 2) {
      *reinterpret_cast<unsigned short*>(to) = bits.words[0];
    } else {
      *reinterpret_cast<Words<kSize>*>(to) = bits;
    }
  }
};

template <Element kType, int kWidth>
using PieceOf = Piece<kWidth * bytes_of(kType)>;

template <Element kType, int kWidth>
DEVICE void unpack(float (&values)[kWidth], const PieceOf<kType, kWidth>& piece) {
  UNROLL for (int i = 0; i < kWidth; ++i) values[i] = ptx::element_of<kType>(piece.bits.words, i);
}

template <Element kType, int kWidth>
DEVICE PieceOf<kType, kWidth> pack(const float (&values)[kWidth]) {
  PieceOf<kType, kWidth> piece;
  UNROLL for (int i = 0; i < kWidth; i += 4 / bytes_of(kType)) {
    if constexpr (kType == Element::f32) {
      piece.bits.words[i] = __float_as_uint(values[i]);
    } else {
      piece.bits.words[i / 2] = ptx::pack<kType>(values[i], values[(i + 1) % kWidth]);
    }
  }
  return piece;
}

// A scale, for many elements to be divided by.
struct Scale {
  float value;
  float reciprocal;

  // The product alone can round a tie between two bytes the wrong way. One step of Newton's method
  // mends that, at half the cost of a division.
  DEVICE float divide(float x) const {
    const float first = __fmul_rn(x, reciprocal);
    return fabsf(first) < infinity() ? fmaf(-fmaf(first, value, -x), reciprocal, first) : first;
  }
};

template <Bytes kBytes, int kWidth>
DEVICE Piece<kWidth> quantise(const float (&values)[kWidth], float divisor) {
  const Scale scale{divisor, 1 / divisor};
  Piece<kWidth> piece{};
  UNROLL for (int i = 0; i < kWidth; i += 2) {
    const u32 pair =
        ptx::quantise<kBytes>(scale.divide(values[i]), scale.divide(values[(i + 1) % kWidth]));
    piece.bits.words[i / 4] |= pair << i % 4 * 8;
  }
  return piece;
}

// They are NaN for a position outside the table.
template <Element kType, int kWidth>
DEVICE void load_angles(float (&values)[kWidth], const Rotary& rotary, const StridedView& table,
                        int position, int column) {
  const char* const from = address(table, 0, 0, 0, position) + column * table.column_stride;
  if (u32(position) >= u32(rotary.positions)) {
    UNROLL for (float& value : values) value = not_a_number();
  } else if (rotary.type == Element::f32) {
    unpack<Element::f32>(values, PieceOf<Element::f32, kWidth>::load(from));
  } else {
    unpack<kType>(values, PieceOf<kType, kWidth>::load(from));
  }
}

// Turns each pair (x, y) into (x cos - y sin, y cos + x sin), in f32. `row` has the piece's
// partners, unless it holds whole pairs itself.
template <Element kType, int kWidth>
DEVICE PieceOf<kType, kWidth> rotate(const PieceOf<kType, kWidth>& piece, const Rotary& rotary,
                                     int position, const char* row, long long column_stride,
                                     int column) {
  float own[kWidth];
  float turned[kWidth];
  unpack<kType>(own, piece);
  if constexpr (kWidth > 1) {
    if (rotary.is_interleaved) {
      float cos[kWidth / 2];
      float sin[kWidth / 2];
      load_angles<kType>(cos, rotary, rotary.cos, position, column / 2);
      load_angles<kType>(sin, rotary, rotary.sin, position, column / 2);
      UNROLL for (int i = 0; i < kWidth; ++i) {
        turned[i] = fmaf(own[i], cos[i / 2], own[i ^ 1] * (i % 2 ? sin[i / 2] : -sin[i / 2]));
      }
      return pack<kType>(turned);
    }
  }
  const int distance = rotary.is_interleaved ? 1 : rotary.columns / 2;
  const bool is_second = rotary.is_interleaved ? column % 2 != 0 : column >= distance;
  const int partner = is_second ? column - distance : column + distance;
  const int pair = rotary.is_interleaved ? column / 2 : min(column, partner);
  float other[kWidth];
  float cos[kWidth];
  float sin[kWidth];
  unpack<kType>(other, PieceOf<kType, kWidth>::load(row + partner * column_stride));
  load_angles<kType>(cos, rotary, rotary.cos, position, pair);
  load_angles<kType>(sin, rotary, rotary.sin, position, pair);
  UNROLL for (int i = 0; i < kWidth; ++i) turned[i] =
      fmaf(own[i], cos[i], other[i] * (is_second ? sin[i] : -sin[i]));
  return pack<kType>(turned);
}

}  // namespace attnjit::kernel::append
