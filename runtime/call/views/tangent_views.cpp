#include "runtime/call/views/tangent_views.hpp"

#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {

TangentViews::TangentViews(const Tangents& tangents, const Shape& shape)
    : q("tangent_q", tangents.q, shape.query_form(shape.head_size, "to match q")),
      k("tangent_k", tangents.k, shape.key_form(shape.head_size, "to match k")),
      v("tangent_v", tangents.v, shape.key_form(shape.value_size, "to match v")),
      out("tangent_out", tangents.out, shape.out_form("to match out")),
      lse("tangent_lse", tangents.lse, shape.lse_form()) {
  if (is_present(tangents.bias) && !shape.bias)
    refuse("tangent_bias: expected a call that has a bias");
  if (is_present(tangents.sinks) && !shape.sinks)
    refuse("tangent_sinks: expected a call that has sinks");
  bias = {"tangent_bias",
          tangents.bias,
          {shape.bias.dtype, shape.bias.axes, shape.bias.sizes, "to match the bias"}};
  sinks = {"tangent_sinks", tangents.sinks, shape.sinks_form()};
  out.require_writable();
  lse.require_writable().require_even_heads();
}

}  // namespace attnjit::runtime
