#include "runtime/call/problem.hpp"

#include "runtime/support/refuse.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::runtime {
namespace {

View matrices_output(const char* name, const Output& tensor, const Form& form) {
  return View(name, tensor, form).require_writable();
}

View gradient_of_out(const Input& tensor, const Shape& shape) {
  if (shape.page_table || shape.key_dtype != shape.dtype)
    refuse("expected neither pages nor quantised keys in a backward; they serve the forward alone");
  if (shape.key_indices)
    refuse("expected no key_indices in a backward; they serve the forward alone");
  Form form = shape.out_form("to match out");
  if (tensor.dtype == shape.dtype) form.dtype = shape.dtype;
  return required_view("grad_out", tensor, form);
}

Form out_form(const Shape& shape) { return shape.out_form("to match q and v"); }

}  // namespace

Matrices::Matrices(const Attention& call, const Shape& shape)
    : q("q", call.q, shape.query_form(shape.head_size, "")),
      k("k", call.k, shape.key_form(shape.head_size, "")),
      v("v", call.v, shape.key_form(shape.value_size, "")),
      out(matrices_output("out", call.out, out_form(shape))) {
  if (k.strides[kHead] == 0 && v.strides[kHead] == 0) k.sizes[kHead] = v.sizes[kHead] = 1;
}

Problem::Problem(const Attention& given, const Shape& call_shape)
    : Matrices(given, call_shape),
      call(given),
      shape(call_shape),
      lse("lse", call.lse, shape.lse_form()),
      statistics("statistics", call.statistics, shape.statistics_form()) {
  if (!out) required_view("out", call.out, out_form(shape));
  lse.require_writable().require_even_heads();
  statistics.require_contiguous().require_alignment(alignof(kernel::RowStatistics));
}

GradientViews::GradientViews(const Gradients& gradients, const Shape& shape)
    : out(gradient_of_out(gradients.out, shape)),
      lse("grad_lse", gradients.lse, shape.lse_form()),
      q(matrices_output("grad_q", gradients.q, shape.query_form(shape.head_size, "to match q"))),
      k(matrices_output("grad_k", gradients.k, shape.key_form(shape.head_size, "to match k"))),
      v(matrices_output("grad_v", gradients.v, shape.key_form(shape.value_size, "to match v"))),
      tensors(shape.functions.gradients(gradients.tensors)) {
  if (is_present(gradients.bias) && !shape.bias)
    refuse("grad_bias: expected a call that has a bias");
  if (is_present(gradients.sinks) && !shape.sinks)
    refuse("grad_sinks: expected a call that has sinks");
  bias = View("grad_bias", gradients.bias,
              {shape.bias.dtype, shape.bias.axes, shape.bias.sizes, "to match the bias"})
             .require_contiguous();
  sinks = View("grad_sinks", gradients.sinks, shape.sinks_form()).require_writable();
}

View workspace_view(const Workspace& workspace, std::size_t bytes) {
  if (bytes == 0) return {};
  if (workspace.bytes < bytes) {
    refuse("workspace: expected {} bytes, as workspace_bytes gives, found {}", bytes,
           workspace.bytes);
  }
  View view;
  view.name = "workspace";
  view.data = workspace.data;
  view.bytes = static_cast<std::int64_t>(bytes);
  view.require_alignment(16);
  return view;
}

}  // namespace attnjit::runtime
