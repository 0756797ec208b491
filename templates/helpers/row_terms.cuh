// The backward's first pass: each query's terms, from its statistics and the sum of dO * O.
// Eight lanes share a row, 16 bytes at a time.
#pragma once

#include "helper_arguments.h"
#include "statistics.cuh"
#include "view.cuh"

namespace attnjit::kernel {

struct alignas(16) Chunk {
  u32 pairs[4];
};

DEVICE Chunk gather_chunk(const char* first, long long stride) {
  const auto element = [&](int i) -> u32 {
    return *reinterpret_cast<const unsigned short*>(first + i * stride);
  };
  Chunk chunk;
  UNROLL for (int i = 0; i < 4; ++i) chunk.pairs[i] = element(2 * i) | element(2 * i + 1) << 16;
  return chunk;
}

template <class Config>
DEVICE float output_product(const RowTermsArguments& args, int batch, int head, int row,
                            bool writes) {
  constexpr int kChunks = Config::kValueSize / 64;
  const int part = threadIdx.x % 8;
  const char* const gradient_row = address(args.grad_out, args.heads, batch, head, row);
  Chunk outputs[kChunks];
  Chunk gradients[kChunks];
  UNROLL for (int i = 0; i < kChunks; ++i) outputs[i] =
      address<Chunk>(args.out, batch, head, row)[8 * i + part];
  if (args.grad_out_copy.data) {
    const long long stride = args.grad_out.column_stride;
    UNROLL for (int i = 0; i < kChunks; ++i) {
      gradients[i] = gather_chunk(gradient_row + 8 * (8 * i + part) * stride, stride);
      if (writes) address<Chunk>(args.grad_out_copy, batch, head, row)[8 * i + part] = gradients[i];
    }
  } else {
    UNROLL for (int i = 0; i < kChunks; ++i) gradients[i] =
        reinterpret_cast<const Chunk*>(gradient_row)[8 * i + part];
  }

  float sum = 0;
  UNROLL for (int i = 0; i < 8 * kChunks; ++i) {
    sum = fmaf(ptx::unpack<Config::kType>(outputs[i / 8].pairs[i / 2 % 4], i % 2),
               ptx::unpack<Config::kType>(gradients[i / 8].pairs[i / 2 % 4], i % 2), sum);
  }
  sum = quad_sum(sum);
  return sum + __shfl_xor_sync(kAllLanes, sum, 4);
}

template <class Config>
DEVICE void row_terms(const RowTermsArguments& args) {
  const u32 tile = divide(blockIdx.x, args.head_count);
  const int head = blockIdx.x - tile * args.head_count.value;
  const int batch = divide(tile, args.tiles_per_head);
  const int wanted_row =
      (tile - batch * args.tiles_per_head.value) * kRowTermsRows + threadIdx.x / 8;
  const int row = min(wanted_row, args.queries - 1);

  const RowStatistics statistics =
      args.statistics.data ? *address<RowStatistics>(args.statistics, batch, head, row)
                           : statistics_of(*address<float>(args.lse, batch, head, row), args.scale);
  const float product = output_product<Config>(args, batch, head, row, row == wanted_row);
  if (row != wanted_row || threadIdx.x % 8 != 0) return;

  const bool empty = statistics.log2_sum == -infinity();
  const float grad_lse = args.grad_lse.data && !empty
                             ? *address<float>(args.grad_lse, args.heads, batch, head, row)
                             : 0;
  const RowTerms terms = terms_of(statistics, args.scale, product - grad_lse);
  *address<RowTerms>(args.terms, batch, head, row) = terms;

  // The gradients of all of a row's logits, its sink's included, add up to that of its LSE.
  float grad_sink = 0;
  if (args.sinks.data && !empty) {
    const float sink = *address<float>(args.sinks, args.heads, 0, head);
    grad_sink = -terms.mean * sink_share(statistics, args.scale, sink);
  }
  if (args.sink_gradients.data) *address<float>(args.sink_gradients, batch, head, row) = grad_sink;
  if (args.row_gradients.data)
    *address<float>(args.row_gradients, batch, head, row) = grad_lse - grad_sink;
}

}  // namespace attnjit::kernel
