// Transposes 128 values, and rounds them to e4m3 under one scale.
//
// For 16-bit values that is the power of two which puts the largest between 128 and 256. Values in
// e4m3 take the largest of their own scales, so they keep their bits where those are equal.
#pragma once

#include "helpers/slabs/slab_rows.cuh"
#include "ptx/quantise.cuh"

namespace attnjit::kernel {

// For all threads, once.
DEVICE float block_max(float x) {
  __shared__ float of_warps[kHelperWarps];
  x = warp_max(x);
  if (lane() == 0) of_warps[threadIdx.x / kWarpSize] = x;
  __syncthreads();  // every warp's is there
  return warp_max(of_warps[lane() % kHelperWarps]);
}

// A thread turns eight columns of four keys into a word for each column. A warp then reads and
// writes whole sectors, with no pass through shared memory.
template <class Config>
DEVICE void write_value_slab(const WriteSlabsArguments& args, const SlabRows& rows) {
  static_assert(kHelperWarps == 8);
  constexpr int kRoundColumns = 64;
  constexpr int kRounds = round_up(Config::kValueSize, kRoundColumns) / kRoundColumns;
  const int warp = threadIdx.x / kWarpSize;
  const int first_slot = (warp % 4 * 8 + lane() / 4) * 4;
  const int first_column = (warp / 4 * 4 + lane_in_quad()) * 8;

  EightElements<Config> given[kRounds][4];
  float factors[4];
  float largest = 0x1p-110f;  // so that its inverse is finite
  UNROLL for (int i = 0; i < 4; ++i) {
    const int key = key_of_slot(first_slot + i);
    const char* const row = rows.at(args.v, key);
    UNROLL for (int round = 0; round < kRounds; ++round) {
      given[round][i].load(row, first_column + round * kRoundColumns, Config::kValueSize);
    }
    factors[i] = 1;
    if constexpr (Config::kE4m3Inputs && Config::kInt8Scores) {
      // Quantisers give a row of zeros a scale of one, however small the others are.
      bool has_any = false;
      UNROLL for (int round = 0; round < kRounds; ++round) has_any |= given[round][i].has_any();
      factors[i] = has_any ? rows.scale(args.v_scales, args.key_heads, key) : 0;
      largest = fmaxf(largest, fabsf(factors[i]));
    }
  }
  if constexpr (!Config::kE4m3Inputs) {
    UNROLL for (int i = 0; i < kRounds * 32; ++i) {
      largest = fmaxf(largest, fabsf(given[i / 32][i / 8 % 4][i % 8]));
    }
  }
  if constexpr (Config::kInt8Scores) {
    float scale = block_max(largest);
    if (!Config::kE4m3Inputs) scale = __uint_as_float(__float_as_uint(scale) & 0x7f800000) / 128;
    UNROLL for (float& factor : factors) factor /= scale;
    if (threadIdx.x < 4) rows.scales<Config>(args.value_slabs)[threadIdx.x].of_values = scale;
  }

  char* const slab = rows.slab(args.value_slabs, kValueSlabRows<Config>) + first_slot;
  UNROLL for (int round = 0; round < kRounds; ++round) {
    const int column = first_column + round * kRoundColumns;
    if (column >= Config::kValueSize) break;
    UNROLL for (int c = 0; c < 8; ++c) {
      const auto scaled = [&](int i) { return given[round][i][c] * factors[i]; };
      *reinterpret_cast<u32*>(slab + (column + c) * kSlabKeys) =
          ptx::four_e4m3(scaled(0), scaled(1), scaled(2), scaled(3));
    }
  }
}

}  // namespace attnjit::kernel
