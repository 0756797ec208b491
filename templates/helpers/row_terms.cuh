// The backward's preprocessing. For each query it computes delta = rowsum(dO * O), and stores that
// with the softmax's statistics as the query's RowTerms. A few lanes share a row.
#pragma once

#include "helpers/tickets.cuh"
#include "ptx/dependent_launch.cuh"
#include "scores/statistics.cuh"

namespace attnjit::kernel {

template <class Config>
constexpr int kRowLanes = row_terms_lanes(Config::kValueSize);

template <Element kType>
DEVICE Chunk gather_chunk(const char* first, long long stride) {
  const auto half = [&](int i) -> u32 {
    return *reinterpret_cast<const unsigned short*>(first + i * stride);
  };
  Chunk chunk;
  UNROLL for (int i = 0; i < 4; ++i) {
    chunk.words[i] = kType == Element::f32 ? *reinterpret_cast<const u32*>(first + i * stride)
                                           : half(2 * i) | half(2 * i + 1) << 16;
  }
  return chunk;
}

// This lane's part of the sum of dO * O.
template <class Config>
DEVICE float product_of_chunks(const RowTermsArguments& args, int batch, int head, int row,
                               bool writes) {
  constexpr int kElements = kChunkBytes / bytes_of(Config::kType);
  constexpr int kChunks = Config::kValueSize / kElements;
  constexpr int kLanes = kRowLanes<Config>;
  constexpr int kInFlight = kChunks > 3 * kLanes ? 4 : (kChunks + kLanes - 1) / kLanes;
  const auto* const output_row =
      reinterpret_cast<const Chunk*>(row_address<false>(args.out, batch, head, row));
  const char* const gradient_row = row_address<false>(args.grad_out, batch, head, row);
  float sum = 0;
  NO_UNROLL for (int first = 0; first < kChunks; first += kLanes * kInFlight) {
    Chunk outputs[kInFlight] = {};
    Chunk gradients[kInFlight] = {};
    const auto for_own_chunks = [&](auto action) {
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        if (const int chunk = first + kLanes * i + threadIdx.x % kLanes; chunk < kChunks)
          action(i, chunk);
      }
    };
    for_own_chunks([&](int i, int chunk) { outputs[i] = output_row[chunk]; });
    if (args.grad_out_copy.data) {
      const long long stride = args.grad_out.column_stride;
      for_own_chunks([&](int i, int chunk) {
        gradients[i] =
            gather_chunk<Config::kType>(gradient_row + chunk * kElements * stride, stride);
        if (writes) address<Chunk>(args.grad_out_copy, batch, head, row)[chunk] = gradients[i];
      });
    } else {
      for_own_chunks([&](int i, int chunk) {
        gradients[i] = reinterpret_cast<const Chunk*>(gradient_row)[chunk];
      });
    }
    float part = 0;
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      part = add_chunk_product<Config::kType>(part, outputs[i].words, gradients[i].words);
    }
    sum += part;
  }
  return sum;
}

template <class Config>
DEVICE float product_of_elements(const RowTermsArguments& args, int batch, int head, int row) {
  const auto element = [&](const MatrixView& view, int column) {
    return load_element(Config::kType,
                        row_address<false>(view, batch, head, row) + column * view.column_stride);
  };
  float sum = 0;
  for (int column = threadIdx.x % kRowLanes<Config>; column < Config::kValueSize;
       column += kRowLanes<Config>) {
    sum = fmaf(element(args.out, column), element(args.grad_out, column), sum);
  }
  return sum;
}

// The same for an output in f32. The other kernels multiply dO in the inputs' type, and a row's
// score gradients cancel only if this sum rounds it likewise.
template <class Config>
DEVICE float product_with_f32_out(const RowTermsArguments& args, int batch, int head, int row,
                                  bool writes) {
  constexpr Element kType = Config::kType;
  constexpr int kLanes = kRowLanes<Config>;
  constexpr int kInFlight = 8;
  const auto element = [&](Element type, const MatrixView& view, int column) {
    return load_element(type,
                        row_address<false>(view, batch, head, row) + column * view.column_stride);
  };
  char* const copy = address(args.grad_out_copy, batch, head, row);
  float sum = 0;
  NO_UNROLL for (int first = threadIdx.x % kLanes; first < Config::kValueSize;
                 first += kLanes * kInFlight) {
    float outputs[kInFlight] = {};
    float gradients[kInFlight] = {};
    const auto for_own_columns = [&](auto action) {
      UNROLL for (int i = 0; i < kInFlight; ++i) {
        if (const int column = first + kLanes * i; column < Config::kValueSize) action(i, column);
      }
    };
    for_own_columns(
        [&](int i, int column) { outputs[i] = element(Element::f32, args.out, column); });
    if (args.grad_out_type == Element::f32) {
      for_own_columns(
          [&](int i, int column) { gradients[i] = element(Element::f32, args.grad_out, column); });
    } else {
      for_own_columns(
          [&](int i, int column) { gradients[i] = element(kType, args.grad_out, column); });
    }
    for_own_columns([&](int i, int column) {
      const Pair<kType> rounded = ptx::pack<kType>(gradients[i], 0);
      sum = fmaf(outputs[i], ptx::unpack<kType>(rounded, false), sum);
      if (writes && args.grad_out_copy.data)
        store_half<kType>(copy + column * bytes_of(kType), rounded, false);
    });
  }
  return sum;
}

template <class Config>
DEVICE float output_product(const RowTermsArguments& args, int batch, int head, int row,
                            bool writes) {
  float sum;
  if constexpr (Config::kF32Out) {
    sum = product_with_f32_out<Config>(args, batch, head, row, writes);
  } else if constexpr (Config::kAligned) {
    sum = product_of_chunks<Config>(args, batch, head, row, writes);
  } else {
    sum = product_of_elements<Config>(args, batch, head, row);
  }
  UNROLL for (int distance = 1; distance < kRowLanes<Config>; distance *= 2) {
    sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
  return sum;
}

// A block's first query clears its turns, and the last of all fills the rest of its block.
DEVICE void prepare_ordered_block(const RowTermsArguments& args, int batch, int head, int row,
                                  RowTerms terms) {
  const OrderedBlocks& all = args.ordered;
  const u64 block = (batch * all.heads + head) * all.blocks + (row >> (__ffs(all.queries) - 1));
  const int own = row & (all.queries - 1);
  UNROLL for (int i = 0; i < kBlockPieces && own == 0; ++i) all.turns[block * kBlockPieces + i] = 0;
  const int end = row + 1 < args.queries ? own + 1 : all.queries;
  NO_UNROLL for (int query = own; query < end; ++query, terms = {}) {
    float* const first = all.terms + block * (kTermKinds * all.queries) + place_of_term(query);
    first[int(TermKind::base) * all.queries] = terms.base;
    first[int(TermKind::delta) * all.queries] = terms.delta;
    first[int(TermKind::offset) * all.queries] = terms.offset;
  }
}

struct OwnRow {
  int batch;
  int head;
  int row;
  bool writes;  // lanes past the end repeat another's row
};

template <class Config>
DEVICE OwnRow own_row(const RowTermsArguments& args) {
  constexpr int kTileRows = kRowTermsThreads / kRowLanes<Config>;
  const u32 in_tile = threadIdx.x / kRowLanes<Config>;
  const u32 further_heads = divide(in_tile, args.rows_of_head);
  const u32 wanted_tile = blockIdx.x * args.heads_in_block + further_heads;
  const u32 flat_tile = min(wanted_tile, args.tiles - 1);
  const u32 tile = divide(flat_tile, args.head_count);
  const int head = flat_tile - tile * args.head_count.value;
  const int batch = divide(tile, args.tiles_per_head);
  const int wanted_row = (tile - batch * args.tiles_per_head.value) * kTileRows + in_tile -
                         further_heads * args.rows_of_head.value;
  const int row = min(wanted_row, args.queries - 1);
  return {batch, head, row,
          row == wanted_row && flat_tile == wanted_tile && further_heads < args.heads_in_block};
}

template <class Config>
DEVICE void row_terms(const RowTermsArguments& args) {
  // This needs nothing from the helpers before it. One block waits, so that the next kernel can
  // rely on them all.
  if (blockIdx.x == gridDim.x - 1) ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  clear_in_passing(args.tickets);

  const auto [batch, head, row, writes] = own_row<Config>(args);
  const RowStatistics statistics = read_statistics(args, batch, head, row);
  const float product = output_product<Config>(args, batch, head, row, writes);
  if (!writes || threadIdx.x % kRowLanes<Config> != 0) return;

  const bool empty = statistics.log2_sum == -infinity();
  const float grad_lse = read_grad_lse(args, statistics, batch, head, row);
  const RowTerms terms = terms_of(statistics, args.scale, product - grad_lse);
  *address<RowTerms>(args.terms, batch, head, row) = terms;
  if (args.ordered.terms) prepare_ordered_block(args, batch, head, row, terms);

  // The gradients of all of a row's logits, its sink's included, add up to that of its LSE.
  float share = 0;
  float grad_sink = 0;
  if (args.sinks.data && !empty) {
    const float sink = sink_of(args.sinks, args.heads, head);
    share = sink_share(statistics, args.scale, sink);
    grad_sink = -terms.delta * share;
  }
  if (args.sink_gradients.data) *address<float>(args.sink_gradients, batch, head, row) = grad_sink;
  if (args.row_gradients.data)
    *address<RowGradient>(args.row_gradients, batch, head, row) = {grad_lse - grad_sink, 1 - share};
}

}  // namespace attnjit::kernel
