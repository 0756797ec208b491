// Which kernels a call's shape asks for.
#pragma once

#include "generator/spec/buckets.hpp"
#include "generator/spec/variant.hpp"
#include "runtime/call/shape.hpp"

namespace attnjit::runtime {

// Of the forward pass, given the worst layout of the matrices.
generator::Variant variant_of(const Shape& shape, generator::Architecture architecture,
                              Layout layout = Layout::even_heads);

// Of a call like this one, with these mean lengths.
generator::LengthClass length_class(const Shape& shape, std::int64_t queries, std::int64_t keys);

inline generator::LengthClass length_class(const Shape& shape) {
  return length_class(shape, shape.mean_queries(), shape.mean_keys());
}

// Whether a call like this one has the serving class, if it is packed or not, and if it has too few
// rows to need a plan or not.
bool is_serving(const Shape& shape, const generator::Variant& variant, bool is_packed,
                bool is_small);

// The layout that kernels see. Rows that do not end on a whole vector count as unaligned.
Layout kernel_layout(const Shape& shape, Layout of_matrices);

// Whether a 16-bit bias can be copied to shared memory in boxes.
bool can_stage_bias(const Shape& shape);

// Whether the bias is taken for a mask: all heads share it, and its keys may be skipped.
bool has_additive_mask(const Shape& shape);

// Whether a bias with other strides could be.
bool may_have_additive_mask(const Shape& shape);

// Whether any kernel can read one of the call's tensors through a summary.
bool may_summarise(const Shape& shape);

// Whether a smaller batch could give the variant the few_tiles class.
bool may_have_few_tiles(const Shape& shape, const generator::Variant& variant);

// Whether a large enough batch could give it the ordered class, where its shorter side is so long.
bool may_be_ordered(const Shape& shape, const generator::Variant& variant, std::int64_t length);

// Whether many batch entries or groups, each of some length, share a bias with a value for each
// score. Without a bias, a finite key mask makes the form.
bool has_pair_form(const Shape& shape);

// Whether other sizes could give it that form.
inline bool may_have_pair_form(const Shape& shape) {
  return !shape.is_custom() && !shape.page_table && !shape.must_decode && !shape.batch_invariant &&
         !shape.has_e4m3_inputs();
}

}  // namespace attnjit::runtime
