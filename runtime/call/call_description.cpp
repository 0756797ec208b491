#include "runtime/call/call_description.hpp"

#include <algorithm>

#include "runtime/call/shape.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

void add_lists(BlockLists& lists, std::int64_t queries, std::int64_t keys) {
  const auto blocks = [](std::int64_t length, std::int64_t size) {
    return divide_up(length, std::clamp<std::int64_t>(size, 1, kLongestSequence));
  };
  const std::int64_t rows = blocks(queries, lists.query_block);
  const std::int64_t width = blocks(keys, lists.key_block);
  lists.mask_block_cnt = lists.full_block_cnt = {nullptr, DType::i32, {1, 1, rows}};
  lists.mask_block_idx = lists.full_block_idx = {nullptr, DType::i32, {1, 1, rows, width}};
}

// The pool has just the pages that the sequences fill.
void add_pages(Attention& call, std::int64_t sequences, std::int64_t keys, std::int64_t page_size) {
  const std::int64_t pages = divide_up(keys, page_size);
  call.k.sizes[0] = sequences * pages;
  call.k.sizes[1] = page_size;
  call.page_table = {nullptr, DType::i32, {sequences, pages}};
  call.kv_lengths = {nullptr, DType::i32, {sequences}};
  call.kv_starts = {};
}

// Each batch entry chooses among eight times as many keys.
void add_key_indices(Attention& call, std::int64_t count, std::int64_t page_size) {
  constexpr std::int64_t kSparsity = 8;
  const std::int64_t entries = call.q.sizes[0];
  call.k.sizes[0] = divide_up(std::min(entries * count * kSparsity, kLongestSequence), page_size);
  call.k.sizes[1] = page_size;
  call.key_indices = {nullptr, DType::i32, {entries, call.q.sizes[1], count}};
}

// A view is known by its address. Nothing reads this one.
void share_rows(Attention& call) {
  alignas(kVectorBytes) static constexpr char kAddress = 0;
  if (call.v.sizes[3] > call.k.sizes[3])
    refuse("latent: expected a value size up to the head size, {}, found {}", call.k.sizes[3],
           call.v.sizes[3]);
  call.k.data = &kAddress;
  put_values_in_keys(call);
}

}  // namespace

DType CallDescription::cache_dtype() const {
  const std::string& own = key_dtype.empty() ? query_dtype : key_dtype;
  return own.empty() ? generator::parse_dtype(dtype) : generator::parse_quantised_dtype(own);
}

Attention CallDescription::call() const {
  DType type = generator::parse_dtype(dtype);
  const std::int64_t entries = sequences ? 1 : batch;
  std::int64_t length = keys.value_or(queries);
  const std::int64_t shared_heads = key_heads.value_or(heads);
  Attention call = options;
  call.q = {nullptr, type, {entries, queries, heads, head_size}};
  if (!query_dtype.empty()) {
    call.q.dtype = generator::parse_quantised_dtype(query_dtype);
    if (call.q.dtype != DType::e4m3)
      refuse("q_dtype: expected e4m3, found {}", generator::name_of(call.q.dtype));
    if (call.out.dtype == DType::f32 || type == DType::f32) {
      call.out.dtype = DType::f32;
      type = DType::bf16;  // of a bias
    } else {
      call.out.dtype = type;
    }
  }
  call.k = {nullptr, cache_dtype(), {entries, length, shared_heads, head_size}};
  if (sequences) call.q_starts = call.kv_starts = {nullptr, DType::i32, {*sequences + 1}};
  if (has("key_indices")) {
    add_key_indices(call, length, page_size.value_or(1));
  } else if (page_size) {
    add_pages(call, sequences.value_or(batch), divide_up(length, sequences.value_or(1)),
              *page_size);
    length = call.page_table.sizes[1] * *page_size;
  }
  call.v = call.k;
  call.v.sizes[3] = value_size.value_or(head_size);
  if (values_in_keys) share_rows(call);
  for (const std::string& name : with) {
    if (name == "bias") call.bias = {nullptr, type, {1, heads, queries, length}};
    if (name == "f32_bias") call.bias = {nullptr, DType::f32, {1, heads, queries, length}};
    if (name == "mask") call.mask = {nullptr, DType::boolean, {queries, length}};
    if (name == "key_mask") call.key_mask = {nullptr, DType::boolean, {entries, length}};
    if (name == "alibi_slopes") call.alibi_slopes = {nullptr, DType::f32, {heads}};
    if (name == "sinks") call.sinks = {nullptr, DType::f32, {heads}};
    if (name == "kv_lengths") call.kv_lengths = {nullptr, DType::i32, {sequences.value_or(batch)}};
    if (name == "token_scales")
      call.k_scale =
          call.v_scale = {nullptr, DType::f32, {call.k.sizes[0], call.k.sizes[1], shared_heads}};
    if (name == "block_lists" && !is_present(call.blocks.mask_block_cnt))
      add_lists(call.blocks, queries, length);
  }
  return call;
}

}  // namespace attnjit::runtime
