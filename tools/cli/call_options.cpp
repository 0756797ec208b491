#include "generator/variant.hpp"
#include "tools/cli/commands.hpp"

namespace attnjit::cli {

Attention CallOptions::call() const {
  const DType type = generator::parse_dtype(dtype);
  const std::int64_t length = keys.value_or(queries);
  const std::int64_t shared_heads = key_heads.value_or(heads);
  Attention call = options;
  call.q = {nullptr, type, {batch, queries, heads, head_size}};
  call.k = {nullptr, type, {batch, length, shared_heads, head_size}};
  call.v = {nullptr, type, {batch, length, shared_heads, value_size.value_or(head_size)}};
  call.family = family;
  for (const std::string& name : tensors) {
    if (name == "bias") call.bias = {nullptr, type, {1, heads, queries, length}};
    if (name == "mask") call.mask = {nullptr, DType::boolean, {queries, length}};
    if (name == "key_mask") call.key_mask = {nullptr, DType::boolean, {batch, length}};
    if (name == "alibi_slopes") call.alibi_slopes = {nullptr, DType::f32, {heads}};
    if (name == "sinks") call.sinks = {nullptr, DType::f32, {heads}};
    if (name == "kv_lengths") call.kv_lengths = {nullptr, DType::i32, {batch}};
  }
  return call;
}

}  // namespace attnjit::cli
