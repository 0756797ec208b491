#include "generator/spec/eight_bit.hpp"

#include <utility>

#include "generator/spec/buckets.hpp"
#include "templates/abi/slabs.h"

namespace attnjit::generator {

void check_eight_bit_products(const Variant& variant, Reasons& reasons) {
  using enum Feature;
  reasons.add_if(variant.architecture.capability < 89,
                 "needs sm_89 or later for 8-bit products, found {}", variant.architecture);
  reasons.add_if(!is_half(variant.dtype), "needs f16 or bf16 for 8-bit products, found {}",
                 name_of(variant.dtype));
  for (const auto& [kind, size] :
       {std::pair("head", variant.head_size), {"value", variant.value_size}}) {
    reasons.add_if(size < 64 || size > 256,
                   "needs a {} size from 64 to 256 for 8-bit products, found {}", kind, size);
  }
  reasons.add_if(variant.layout() != Layout::even_heads,
                 "needs evenly spaced heads, and contiguous rows that start and end at multiples "
                 "of 16 bytes, for 8-bit products");
  reasons.add_if(variant.has(dropout), "has no 8-bit products with dropout");
  if (variant.has(e4m3_inputs)) return;

  // A backward would pair its own scores with the forward's LSE and output, and where rows are
  // peaked its error would have no bound. Scales go by the other keys of a block, padding included.
  reasons.add_if(variant.has(exact), "is not for calls that train, or must be batch invariant");
  const bool reads_cache =
      variant.features.has_any({paged, key_indices}) || variant.has_quantised_keys();
  reasons.add_if(reads_cache, "does not quantise a paged or quantised KV cache");
  reasons.add_if(
      !reads_cache && !variant.has(exact) && variant.features.has_any({decoding, serving}),
      "is not for decoding");
  reasons.add_if(variant.short_keys > 0, "is not for {} keys or fewer", kMostShortKeys);
  reasons.add_if(variant.has(pair_form) && variant.head_size <= 64,
                 "is not for small heads whose bias many batch entries share");
}

void check_eight_bit_schedule(const Variant& variant, const Schedule& schedule, Reasons& reasons) {
  reasons.add_if(variant.has_eight_bit_products() && schedule.block_n != kernel::kSlabKeys,
                 "needs a block_n of {} for 8-bit products", kernel::kSlabKeys);
}

int halves_in_head(const Variant& variant) {
  const auto size = static_cast<int>(variant.head_size);
  return variant.has_eight_bit_products() ? kernel::byte_columns(size) / 2 : size;
}

int value_slab_rows(const Variant& variant) {
  if (!variant.has_eight_bit_products()) return 0;
  return kernel::value_slab_rows(static_cast<int>(variant.value_size), variant.has_int8_scores());
}

}  // namespace attnjit::generator
