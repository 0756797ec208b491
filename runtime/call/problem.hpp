// A validated call, with the tensors that kernels read and write.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "runtime/call/shape.hpp"

namespace attnjit::runtime {

// What decides between kernels beside the shape. `out` may be absent, and pointers null.
struct Matrices {
  Matrices(const Attention& call, const Shape& shape);

  View q, k, v, out;

  [[nodiscard]] Layout layout() const {
    return std::max({q.layout(), k.layout(), v.layout(), out.layout()});
  }
};

struct Problem : Matrices {
  // Both must outlast it.
  Problem(const Attention& given, const Shape& call_shape);

  const Attention& call;
  const Shape& shape;
  View lse, statistics;
  const int* only_if = nullptr;  // a flag on the device, without which the forward does nothing

  // Fewer than the shape's, if k and v only repeat one head through each group.
  [[nodiscard]] std::int64_t stored_key_heads() const { return k.sizes[kGroup] * k.sizes[kHead]; }

  // Kernels read a tensor's first element even where a length of zero leaves it none. They then get
  // this address, and hide what they find. The problem must have rows or keys.
  [[nodiscard]] const void* readable_address() const { return shape.has_rows() ? q.data : k.data; }

  [[nodiscard]] auto views() const {
    return joined(shape.blocks.views(), shape.functions.tensors(), q, k, v, out, lse, statistics,
                  shape.q_starts, shape.kv_starts, shape.kv_lengths, shape.mask, shape.key_mask,
                  shape.bias, shape.alibi_slopes, shape.sinks, shape.dropout_state,
                  shape.page_table, shape.q_scale, shape.k_scale, shape.v_scale, shape.mask_summary,
                  shape.key_indices);
  }
};

struct GradientViews {
  GradientViews(const Gradients& gradients, const Shape& shape);

  View out, lse, q, k, v, bias, sinks;
  NamedViews tensors;

  // grad_out does not count: it is copied if need be.
  [[nodiscard]] Layout layout() const { return std::max({q.layout(), k.layout(), v.layout()}); }

  [[nodiscard]] auto outputs() const { return joined(q, k, v, bias, sinks, tensors); }
};

// The first `bytes` of the caller's workspace.
View workspace_view(const Workspace& workspace, std::size_t bytes);

}  // namespace attnjit::runtime
