#include "runtime/c/structs.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace attnjit::c {
namespace {

using runtime::refuse;

// An older program's struct is shorter, and its missing fields are zero. A newer one's is longer,
// and must not ask for what this release lacks. No struct has padding at its end, where a new
// field would find an older program's stray bytes.
template <std::size_t kFirstReleasedSize, class Struct>
Struct sized_copy(const char* name, const Struct* given) {
  static_assert(kFirstReleasedSize <= sizeof(Struct));
  constexpr std::size_t kLargest = 1 << 16;
  Struct copy{};
  if (given == nullptr) return copy;
  const auto* const bytes = reinterpret_cast<const char*>(given);
  std::size_t size = 0;
  std::memcpy(&size, bytes, sizeof size);
  if (size < kFirstReleasedSize || size % sizeof size != 0 || size > kLargest)
    refuse("{}: expected struct_size to be its sizeof, {}, found {}", name, sizeof copy, size);
  const std::size_t known = std::min(size, sizeof copy);
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; }))
    refuse("{}: expected no fields that are newer than attnjit {}", name, ATTNJIT_VERSION);
  std::memcpy(&copy, bytes, known);
  return copy;
}

template <class Optional>
auto optional_of(Optional number) {
  return number.given ? std::optional(number.value) : std::nullopt;
}

template <class Item>
std::vector<Item> list_of(const char* const* texts) {
  std::vector<Item> items;
  for (; texts != nullptr && *texts != nullptr; ++texts) items.emplace_back(*texts);
  return items;
}

std::function<void(std::string_view)> function_of(attnjit_progress progress) {
  if (progress.function == nullptr) return {};
  return [progress](std::string_view line) {
    if (progress.function(std::string(line).c_str(), progress.context)) throw Stopped();
  };
}

template <class Data>
BasicTensor<Data> present_tensor(const char* name, const attnjit_tensor& tensor) {
  constexpr std::array kTypes{DType::f16, DType::bf16, DType::f32, DType::boolean, DType::i32,
                              DType::i64, DType::e4m3, DType::i8,  DType::e5m2};
  if (tensor.dtype < ATTNJIT_F16 || tensor.dtype > ATTNJIT_E5M2)
    refuse("{}: expected a dtype such as ATTNJIT_BF16, found {}", name, tensor.dtype);
  if (tensor.rank < 0 || tensor.rank > 8)
    refuse("{}: expected a rank from 0 to 8, found {}", name, tensor.rank);
  if (tensor.rank > 0 && tensor.sizes == nullptr) refuse("{}: expected sizes, found NULL", name);
  const auto dims = [&](const std::int64_t* values) {
    return values != nullptr ? Dims(std::span(values, tensor.rank)) : Dims();
  };
  return {const_cast<void*>(tensor.data), kTypes.at(tensor.dtype - ATTNJIT_F16), dims(tensor.sizes),
          dims(tensor.strides)};
}

template <class Data>
BasicTensor<Data> tensor_of(const char* name, const attnjit_tensor& tensor) {
  if (tensor.data != nullptr || tensor.rank != 0) return present_tensor<Data>(name, tensor);
  // An `out` that is left out can still ask for f32.
  return tensor.dtype == ATTNJIT_F32 ? BasicTensor<Data>{.dtype = DType::f32} : BasicTensor<Data>{};
}

template <class Data>
BasicBlockLists<Data> lists_of(const attnjit_block_lists* pointer) {
  if (pointer == nullptr) return {};
  const attnjit_block_lists given = sized_copy<152>("blocks", pointer);
  BasicBlockLists<Data> lists{tensor_of<Data>("mask_block_cnt", given.mask_block_cnt),
                              tensor_of<Data>("mask_block_idx", given.mask_block_idx),
                              tensor_of<Data>("full_block_cnt", given.full_block_cnt),
                              tensor_of<Data>("full_block_idx", given.full_block_idx)};
  if (given.query_block != 0) lists.query_block = given.query_block;
  if (given.key_block != 0) lists.key_block = given.key_block;
  return lists;
}

template <class Item>
std::span<const Item> named_items(const char* name, const Item* items, std::size_t count) {
  if (count == 0) return {};
  const std::span list(required(name, items), count);
  for (const Item& item : list) required("a name", item.name);
  return list;
}

template <class Data>
std::vector<BasicNamedTensor<Data>> named_tensors(const attnjit_named_tensor* items,
                                                  std::size_t count) {
  std::vector<BasicNamedTensor<Data>> tensors;
  for (const auto& [name, tensor] : named_items("tensors", items, count))
    tensors.push_back({name, present_tensor<Data>(name, tensor)});
  return tensors;
}

NamedScalar scalar_of(const attnjit_named_scalar& given) {
  if (given.dtype == ATTNJIT_F32) return {given.name, given.value};
  if (given.dtype != ATTNJIT_I32)
    refuse("{:.80}: expected the dtype ATTNJIT_I32 or ATTNJIT_F32, found {}", given.name,
           given.dtype);
  if (!(given.value >= INT32_MIN && given.value <= INT32_MAX) ||
      given.value != std::floor(given.value))
    refuse("{:.80}: expected an int of 32 bits, found {}", given.name, given.value);
  return {given.name, static_cast<std::int64_t>(given.value)};
}

}  // namespace

Input input_of(const char* name, const attnjit_tensor& tensor) {
  return tensor_of<const void>(name, tensor);
}

Output output_of(const char* name, const attnjit_tensor& tensor) {
  return tensor_of<void>(name, tensor);
}

OutputBlockLists output_lists_of(const attnjit_block_lists* given) { return lists_of<void>(given); }

Functions from_c(const attnjit_functions* pointer) {
  if (pointer == nullptr) return {};
  const attnjit_functions given = sized_copy<56>("functions", pointer);
  Functions functions{or_empty(given.mask), or_empty(given.score),
                      named_tensors<const void>(given.tensors, given.tensor_count)};
  for (const attnjit_named_scalar& scalar :
       named_items("scalars", given.scalars, given.scalar_count))
    functions.scalars.push_back(scalar_of(scalar));
  return functions;
}

Attention from_c(const attnjit_attention* given) {
  static_assert(static_cast<int>(Causal::top_left) == ATTNJIT_CAUSAL_TOP_LEFT &&
                static_cast<int>(Causal::bottom_right) == ATTNJIT_CAUSAL_BOTTOM_RIGHT);
  const attnjit_attention call = sized_copy<720>("call", required("call", given));
  const attnjit_window& window = call.window;
  return {.q = input_of("q", call.q),
          .k = input_of("k", call.k),
          .v = input_of("v", call.v),
          .out = output_of("out", call.out),
          .lse = output_of("lse", call.lse),
          .causal = static_cast<Causal>(call.causal),
          .scale = optional_of(call.scale),
          .schedule = or_empty(call.schedule),
          .window = window.given ? Window{window.left, window.right} : Window{},
          .q_starts = input_of("q_starts", call.q_starts),
          .kv_starts = input_of("kv_starts", call.kv_starts),
          .kv_lengths = input_of("kv_lengths", call.kv_lengths),
          .mask = input_of("mask", call.mask),
          .key_mask = input_of("key_mask", call.key_mask),
          .bias = input_of("bias", call.bias),
          .softcap = optional_of(call.softcap),
          .alibi_slopes = input_of("alibi_slopes", call.alibi_slopes),
          .sinks = input_of("sinks", call.sinks),
          .dropout = {call.dropout_rate, call.dropout_seed, call.dropout_offset,
                      input_of("dropout_state", call.dropout_state)},
          .statistics = output_of("statistics", call.statistics),
          .workspace = {call.workspace, call.workspace_bytes},
          .tf32 = call.tf32,
          .family = or_empty(call.family),
          .masked_score = optional_of(call.masked_score),
          .blocks = lists_of<const void>(call.blocks),
          .functions = from_c(call.functions),
          .page_table = input_of("page_table", call.page_table),
          .k_scale = input_of("k_scale", call.k_scale),
          .v_scale = input_of("v_scale", call.v_scale),
          .splits = call.splits,
          .batch_invariant = call.batch_invariant,
          .diagonal = call.diagonal,
          .sm_margin = call.sm_margin,
          .mask_summary = output_of("mask_summary", call.mask_summary),
          .key_indices = input_of("key_indices", call.key_indices),
          .reuse_plan = call.reuse_plan,
          .q_scale = input_of("q_scale", call.q_scale),
          .eight_bit = call.eight_bit};
}

Gradients from_c(const attnjit_gradients* given) {
  const attnjit_gradients gradients = sized_copy<248>("gradients", required("gradients", given));
  return {.out = input_of("grad_out", gradients.out),
          .lse = input_of("grad_lse", gradients.lse),
          .q = output_of("grad_q", gradients.q),
          .k = output_of("grad_k", gradients.k),
          .v = output_of("grad_v", gradients.v),
          .bias = output_of("grad_bias", gradients.bias),
          .sinks = output_of("grad_sinks", gradients.sinks),
          .tensors = named_tensors<void>(gradients.tensors, gradients.tensor_count)};
}

Tangents from_c(const attnjit_tangents* given) {
  const attnjit_tangents tangents = sized_copy<232>("tangents", required("tangents", given));
  return {.q = input_of("tangent_q", tangents.q),
          .k = input_of("tangent_k", tangents.k),
          .v = input_of("tangent_v", tangents.v),
          .bias = input_of("tangent_bias", tangents.bias),
          .sinks = input_of("tangent_sinks", tangents.sinks),
          .out = output_of("tangent_out", tangents.out),
          .lse = output_of("tangent_lse", tangents.lse)};
}

Append from_c(const attnjit_append* given) {
  const attnjit_append call = sized_copy<496>("call", required("call", given));
  return {.k = input_of("k", call.k),
          .v = input_of("v", call.v),
          .k_cache = output_of("k_cache", call.k_cache),
          .v_cache = output_of("v_cache", call.v_cache),
          .slots = input_of("slots", call.slots),
          .page_table = input_of("page_table", call.page_table),
          .kv_lengths = input_of("kv_lengths", call.kv_lengths),
          .q_starts = input_of("q_starts", call.q_starts),
          .k_scale = output_of("k_scale", call.k_scale),
          .v_scale = output_of("v_scale", call.v_scale),
          .rotary_cos = input_of("rotary_cos", call.rotary_cos),
          .rotary_sin = input_of("rotary_sin", call.rotary_sin),
          .rotary_interleaved = call.rotary_interleaved,
          .positions = input_of("positions", call.positions),
          .q = input_of("q", call.q),
          .q_out = output_of("q_out", call.q_out)};
}

Neighbourhood from_c(const attnjit_neighbourhood* given) {
  const attnjit_neighbourhood sizes = sized_copy<120>("sizes", required("sizes", given));
  const auto axes_of = [](std::span<const std::int64_t> all) {
    std::vector<std::int64_t> axes(all.begin(), all.end());
    while (!axes.empty() && axes.back() == 0) axes.pop_back();
    return axes;
  };
  return {axes_of(sizes.grid), axes_of(sizes.window), axes_of(sizes.tile),
          axes_of(sizes.step), sizes.text_before,     sizes.text_after};
}

LengthRange from_c(const attnjit_length_range* given) {
  if (given == nullptr) return {};
  const auto bound = [](std::int64_t most) { return most != 0 ? most : INT64_MAX; };
  return {given->min_queries, bound(given->max_queries), given->min_keys, bound(given->max_keys)};
}

TuningOptions from_c(const attnjit_tuning_options* given) {
  const attnjit_tuning_options options = sized_copy<48>("options", given);
  return {options.backward, options.dry_run, or_empty(options.architecture), or_empty(options.file),
          function_of(options.progress)};
}

CacheSettings from_c(const attnjit_cache_settings* given) {
  const attnjit_cache_settings settings = sized_copy<56>("settings", given);
  if (settings.compile < 0 || settings.compile > ATTNJIT_COMPILE_OFF)
    refuse("compile: expected ATTNJIT_COMPILE_ON or ATTNJIT_COMPILE_OFF, found {}",
           settings.compile);
  CacheSettings result{.directory = or_empty(settings.directory),
                       .record = or_empty(settings.record)};
  if (settings.read_only != nullptr)
    result.read_only = list_of<std::filesystem::path>(settings.read_only);
  result.max_bytes = optional_of(settings.max_bytes);
  if (settings.compile != 0) result.compile = settings.compile == ATTNJIT_COMPILE_ON;
  return result;
}

WarmOptions from_c(const attnjit_warm_options* given) {
  const attnjit_warm_options options = sized_copy<48>("options", given);
  return {list_of<std::string>(options.architectures),
          or_empty(options.directory),
          options.backward,
          options.dry_run,
          options.jobs,
          function_of(options.progress),
          options.jvp != 0,
          options.double_backward != 0};
}

PruneOptions from_c(const attnjit_prune_options* given) {
  const attnjit_prune_options options = sized_copy<56>("options", given);
  PruneOptions result{.directory = or_empty(options.directory), .damaged = options.damaged};
  result.max_bytes = optional_of(options.max_bytes);
  if (const auto seconds = optional_of(options.max_age_seconds))
    result.max_age = std::chrono::seconds(std::min<std::uint64_t>(*seconds, INT64_MAX));
  return result;
}

}  // namespace attnjit::c
