#include "generator/variant.hpp"
#include "tools/cli/commands.hpp"

namespace attnjit::cli {

Attention CallOptions::call() const {
  const DType type = generator::parse_dtype(dtype);
  const Input key_value{
      nullptr, type, {batch, keys.value_or(queries), key_heads.value_or(heads), head_size}};
  return {.q = {nullptr, type, {batch, queries, heads, head_size}},
          .k = key_value,
          .v = key_value,
          .causal = causal,
          .scale = scale};
}

}  // namespace attnjit::cli
