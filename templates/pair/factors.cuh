// On the short cut, the tensor cores add the key mask and the backward's terms, in one more step
// of a product. Each query and key has a row of 16 bf16 for that, with three for each float:
//
//   a query   b 1 b 1 b 1 0 0   d 0 d 0 d 0 0 0    b = -base in the products' unit, d = -delta
//   a key     1 m 1 m 1 m 0 0   0 0 0 0 0 0 0 0    m = its addend, in the same unit
//   delta row 0 0 0 0 0 0 0 0   1 0 1 0 1 0 0 0
//
// So a query times a key is b + m, and times the last row it is d. b and d must be finite.
#pragma once

#include "pair/flat_rows.cuh"

namespace attnjit::kernel::pair {

constexpr u32 kLowOne = 0x3f80;
constexpr u32 kHighOne = kLowOne << 16;

// Three bf16 that add up to the float exactly, each in the high half of a word.
struct Thirds {
  u32 words[3];

  DEVICE explicit Thirds(float x) {
    UNROLL for (u32& word : words) {
      word = __float_as_uint(x) & 0xffff0000;
      x -= __uint_as_float(word);
    }
  }
};

template <int kSlices, int kRows>
struct FactorRows : SliceTiles<kSlices, kRows, kStepDepth> {
  // Rows are counted through the slices.
  DEVICE void write_query(u32 row, float base, float delta) const {
    const Thirds b(-base);
    const Thirds d(-delta);
    const auto beside_one = [&](int i) { return b.words[i] >> 16 | kHighOne; };
    write(row, {beside_one(0), beside_one(1), beside_one(2), 0},
          {d.words[0] >> 16, d.words[1] >> 16, d.words[2] >> 16, 0});
  }

  DEVICE void write_key(u32 row, float addend) const {
    const Thirds m(addend);
    const auto beside_one = [&](int i) {
      return (i > 0 && addend == -infinity() ? 0 : m.words[i]) | kLowOne;
    };
    write(row, {beside_one(0), beside_one(1), beside_one(2), 0}, {0, 0, 0, 0});
  }

  DEVICE void write_delta_row(u32 row) const {
    write(row, {0, 0, 0, 0}, {kLowOne, kLowOne, kLowOne, 0});
  }

 private:
  DEVICE void write(u32 row, const u32 (&left)[4], const u32 (&right)[4]) const {
    ptx::store_shared(this->address + swizzled<2 * kChunkBytes>(row, 0), left);
    ptx::store_shared(this->address + swizzled<2 * kChunkBytes>(row, 1), right);
  }
};

// A left factor whose rows are all alike. Each argument is the pair that fills half of a row.
struct EqualRows {
  u32 pairs[4];

  DEVICE EqualRows(u32 left, u32 right) : pairs{left, left, right, right} { ptx::pin(pairs); }
};

// From finished products to the base-2 logarithms of the weights.
template <int kColumns>
DEVICE Accumulator<kColumns> exponents_of(Accumulator<kColumns>& products, float to_log2,
                                          const Accumulator<kColumns>& bias_in_log2) {
  ptx::pin(products.values);
  Accumulator<kColumns> exponents;
  UNROLL for (int i = 0; i < products.kValues; ++i) {
    exponents.values[i] = fmaf(products.values[i], to_log2, bias_in_log2.values[i]);
  }
  ptx::pin(exponents.values);
  return exponents;
}

// In which forms a stage has its addends or terms: floats for the full arithmetic, and these rows
// of factors for the short cut.
struct Forms {
  bool floats;
  bool factors;
};

}  // namespace attnjit::kernel::pair
