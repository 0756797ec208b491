// Finds the part that the keys of each head and sequence have in common, for residue.cuh.
//
// Any vector leaves the true dQ as it is, so a warp takes the mean of a sample. But a row's error
// goes by how far its heaviest keys are from that vector, and a sink is often unlike all others. So
// if the mean is large, the whole block reads every key, and takes only such a fraction of it
// that none is further from it than from zero.
#pragma once

#include "helpers/key_sample.cuh"
#include "helpers/tickets.cuh"

namespace attnjit::kernel {

// A quick look at four keys, which most heads without a large common part fail. With one, the mean
// cosine between keys is 1 - 1 / least_gain or more.
DEVICE bool points_one_way(const CommonKeysArguments& args, const KeySample& sample) {
  constexpr int kKeys = 4;
  constexpr int kInFlight = 4;
  const float least_cosine = 0.7f * (1 - ptx::reciprocal(args.least_gain));
  float excess = 0;
  NO_UNROLL for (int first = 0; first < args.head_size; first += kInFlight * kWarpSize) {
    float values[kInFlight][kKeys];
    sample.read(values, first);
    UNROLL for (const auto& column : values) {
      float sum = 0;
      UNROLL for (const float value : column) {
        sum += value;
        excess -= (1 + (kKeys - 1) * least_cosine) * value * value;
      }
      excess += sum * sum;
    }
  }
  return warp_sum(excess) > 0;
}

// The squared lengths of a sample.
struct Squares {
  float of_keys;  // their mean
  float of_mean;

  // Whether this fraction of the mean is worth a correction. False if anything has overflowed.
  DEVICE bool gain_enough(const CommonKeysArguments& args, float fraction) const {
    return of_keys > args.least_gain * (of_keys - fraction * (2 - fraction) * of_mean);
  }
};

DEVICE Squares write_mean(const CommonKeysArguments& args, const KeySample& sample, u32 slot) {
  const int columns = common_key_columns(args.head_size);
  Squares own{};
  NO_UNROLL for (int first = 0; first < columns; first += kWarpSize) {
    float values[1][kWarpSize];
    sample.read(values, first);
    float mean = 0;
    float square = 0;
    UNROLL for (const float value : values[0]) {
      mean += value / kWarpSize;
      square += value * value / kWarpSize;
    }
    if (2 * mean * mean < square) mean = 0;  // it is less than the column's spread
    own.of_keys += square;
    own.of_mean += mean * mean;
    if (const int column = first + lane(); column < columns)
      store_element(args.type, args.table.means + (u64(slot) * columns + column) * 2, mean);
  }
  return {warp_sum(own.of_keys), warp_sum(own.of_mean)};
}

DEVICE Chunk chunk_of_key(const CommonKeysArguments& args, const char* row, int index) {
  if (args.is_aligned) return reinterpret_cast<const Chunk*>(row)[index];
  Chunk chunk;
  UNROLL for (int i = 0; i < 4; ++i) {
    chunk.words[i] = KeySample::bits_at(args, row, 8 * index + 2 * i) |
                     KeySample::bits_at(args, row, 8 * index + 2 * i + 1) << 16;
  }
  return chunk;
}

// The least product of the slot's mean with any of this warp's keys; a NaN counts as zero. A quad
// shares a key.
DEVICE float least_product(const CommonKeysArguments& args, u32 slot) {
  constexpr int kQuads = kHelperThreads / 4;
  constexpr int kInFlight = 4;
  const VisibleKeys keys(args, slot);
  const int chunks = common_key_columns(args.head_size) / 8;
  const Chunk* const mean = reinterpret_cast<const Chunk*>(args.table.means) + u64(slot) * chunks;
  float least = infinity();
  NO_UNROLL for (int first = keys.range.begin; first < keys.range.end;
                 first += kInFlight * kQuads) {
    const auto key = [&](int i) {
      return min(first + i * kQuads + int(threadIdx.x / 4), keys.range.end - 1);
    };
    float products[kInFlight] = {};
    NO_UNROLL for (int index = lane_in_quad(); index < chunks; index += 4) {
      Chunk own[kInFlight];
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        own[i] = chunk_of_key(args, keys.row(key(i)), index);
      }
      const Chunk other = mean[index];
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        products[i] =
            args.type == Element::f16
                ? add_chunk_product<Element::f16>(products[i], own[i].words, other.words)
                : add_chunk_product<Element::bf16>(products[i], own[i].words, other.words);
      }
    }
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      const float product = fmaxf(quad_sum(products[i]), 0);
      if (product < least && keys.has(key(i))) least = product;
    }
  }
  return -warp_max(-least);
}

template <class Config>
DEVICE void common_keys(const CommonKeysArguments& args) {
  __shared__ Squares sampled[kHelperWarps];
  __shared__ float least[kHelperWarps];
  clear_in_passing(args.tickets);
  const int own_warp = warp_index();
  const u32 slots = args.heads * args.table.sequences;
  bool has_found = false;
  // A block's slots lie far apart, so that few slots go to as many blocks.
  NO_UNROLL for (u32 first = blockIdx.x; first < slots; first += gridDim.x * kHelperWarps) {
    Squares own{};
    if (const u32 slot = first + own_warp * gridDim.x; slot < slots) {
      const KeySample sample(args, VisibleKeys(args, slot));
      if (!sample.is_empty() && points_one_way(args, sample)) own = write_mean(args, sample, slot);
      if (lane() == 0) args.table.fractions[slot] = 0;
    }
    if (lane() == 0) sampled[own_warp] = own;
    __syncthreads();  // every warp's mean and squares are there

    NO_UNROLL for (int warp = 0; warp < kHelperWarps; ++warp) {
      const Squares squares = sampled[warp];
      if (!squares.gain_enough(args, 1)) continue;
      const u32 slot = first + warp * gridDim.x;
      least[own_warp] = least_product(args, slot);
      __syncthreads();  // every warp has read its keys
      const float product = -warp_max(-least[lane() % kHelperWarps]);
      const float fraction = fminf(2 * product * ptx::reciprocal(squares.of_mean), 1);
      if (threadIdx.x == 0 && product > 0 && squares.gain_enough(args, fraction)) {
        args.table.fractions[slot] = fraction;
        has_found = true;
      }
      __syncthreads();  // everybody has read the products
    }
    __syncthreads();  // and the squares
  }
  if (threadIdx.x == 0) args.table.finds[blockIdx.x] = has_found;
}

}  // namespace attnjit::kernel
