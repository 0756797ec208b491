// A validated call, with the tensors that kernels read and write.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <tuple>

#include "runtime/shape.hpp"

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
  Problem(const Attention& call, const Shape& call_shape);

  const Shape& shape;
  View lse, statistics;

  // Fewer than the shape's, if k and v only repeat one head through each group.
  [[nodiscard]] std::int64_t stored_key_heads() const { return k.sizes[kGroup] * k.sizes[kHead]; }

  [[nodiscard]] std::array<const View*, 15> views() const {
    return {&q,
            &k,
            &v,
            &out,
            &lse,
            &statistics,
            &shape.q_starts,
            &shape.kv_starts,
            &shape.kv_lengths,
            &shape.mask,
            &shape.key_mask,
            &shape.bias,
            &shape.alibi_slopes,
            &shape.sinks,
            &shape.dropout_state};
  }
};

struct GradientViews {
  GradientViews(const Gradients& gradients, const Shape& shape);

  View out, lse, q, k, v, bias, sinks;

  // grad_out does not count: it is copied if need be.
  [[nodiscard]] Layout layout() const { return std::max({q.layout(), k.layout(), v.layout()}); }

  [[nodiscard]] std::array<const View*, 5> outputs() const { return {&q, &k, &v, &bias, &sinks}; }
};

// The first `bytes` of the caller's workspace.
View workspace_view(const Workspace& workspace, std::size_t bytes);

// A list with more views after it.
template <std::size_t kCount, class... More>
auto joined(const std::array<const View*, kCount>& views, const More&... more) {
  return std::apply([&](auto... first) { return std::array{first..., &more...}; }, views);
}

}  // namespace attnjit::runtime
