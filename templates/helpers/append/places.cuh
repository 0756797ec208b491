// Where a new row goes. Slots, offsets, lengths and pages come from device memory, and may hold
// anything.
#pragma once

#include "abi/append_arguments.h"
#include "core/view.cuh"
#include "ptx/memory.cuh"

namespace attnjit::kernel::append {

constexpr int kNowhere = -1;
constexpr int kLineBytes = 128;  // of L2

// Negative if it is, or if it does not fit an int.
DEVICE int index_at(const TokenIndices& indices, int batch, int token) {
  if (!indices.has_64_bits) return *address<int>(indices.view, batch, 0, token);
  const u64 index = *address<u64>(indices.view, batch, 0, token);
  return index >> 31 == 0 ? int(index) : kNowhere;
}

struct Token {
  int sequence;
  int place;  // among its sequence's keys, or kNowhere
};

// A sequence's new tokens are its last ones.
DEVICE Token token_at(const AppendArguments& args, int batch, int token) {
  int sequence = batch;
  int begin = 0;
  int end = args.tokens;
  if (args.query_starts) {
    if (args.sequences == 0) return {0, kNowhere};
    NO_UNROLL for (int last = args.sequences - 1; sequence < last;) {
      const int middle = (sequence + last + 1) / 2;
      const bool has_started = args.query_starts[middle] <= token;
      sequence = has_started ? middle : sequence;
      last = has_started ? last : middle - 1;
    }
    begin = args.query_starts[sequence];
    end = args.query_starts[sequence + 1];
    if (begin < 0 || token < begin || token >= end || end > args.tokens) return {0, kNowhere};
  }
  const int length = args.key_lengths[sequence];
  const bool fits = length >= end - begin && length <= args.capacity;
  return {sequence, fits ? length - end + token : kNowhere};
}

struct Row {
  const char* from;  // null if the row goes nowhere
  char* to;
  float* scale;
  int position;
};

DEVICE Row row_at(const AppendArguments& args, const AppendPart& part, bool is_query, u32 index) {
  const u32 of_batch = divide(index, part.heads);
  const int batch = divide(of_batch, part.tokens);
  const int token = of_batch - batch * part.tokens.value;
  const int of_groups = index - of_batch * part.heads.value;
  const int group = divide(of_groups, part.group_heads);
  const int head = of_groups - group * part.group_heads.value;
  const char* const from = address(part.from, batch, group, head, token);
  // The row is on its way while its place is looked up.
  NO_UNROLL for (int byte = 0; byte < part.prefetched_bytes; byte += kLineBytes)
      ptx::prefetch_to_l2(from + byte);

  const bool has_slots = args.has_slots != 0;
  const Token own = has_slots ? Token{batch, kNowhere} : token_at(args, batch, token);
  const int position =
      args.positions.view.data ? index_at(args.positions, batch, token) : own.place;
  if (is_query) return {from, address(part.to, batch, group, head, token), nullptr, position};

  const Pages& pages = args.pages;
  const int place = has_slots ? index_at(args.slots, batch, token) : own.place;
  if (u32(place) >= u32(args.capacity)) return {};
  int page = divide(place, pages.size);
  const int row = place - page * pages.size.value;
  if (!has_slots)
    page = pages.table.data ? *address<int>(pages.table, own.sequence, 0, page) : own.sequence;
  if (page < 0 || page > pages.last) return {};
  float* const scale = args.has_token_scales
                           ? address<float>(part.scales, page, group, head, row)
                           : address<float>(part.scales, own.sequence, group, head, 0);
  return {from, address(part.to, page, group, head, row), scale, position};
}

}  // namespace attnjit::kernel::append
