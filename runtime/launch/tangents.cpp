#include "runtime/launch/tangents.hpp"

#include <algorithm>

namespace attnjit::runtime {

TangentOperands::TangentOperands(const TangentViews& given, const Shape& shape, bool has_terms,
                                 Scratch& scratch)
    : TangentViews(given) {
  if (has_terms) {
    terms = scratch.add(DType::f32, {shape.batch, shape.groups, shape.group_heads, shape.queries,
                                     sizeof(kernel::RowTerms) / sizeof(float)});
  }
  if (q && k && v) return;
  zeros_ = scratch.add(shape.dtype, {1, 1, 1, 1, std::max(shape.head_size, shape.value_size)});
  const auto repeat_zeros = [&](View& view, const Form& form) {
    if (view) return;
    const Dims strides = dims_of({0, 0, 0, 0, 1}, form.axes);
    view = {"workspace", Input{zeros_.data, form.dtype, dims_of(form.extents, form.axes), strides},
            form};
  };
  repeat_zeros(q, shape.query_form(shape.head_size, ""));
  repeat_zeros(k, shape.key_form(shape.head_size, ""));
  repeat_zeros(v, shape.key_form(shape.value_size, ""));
}

void enqueue_jvp(const Plan& plan, const Problem& problem, const JvpScratch& scratch, Queue queue) {
  Scratch unused;  // no family keeps anything in a JVP's workspace
  const FamilyWorkspaces families({problem.shape, nullptr}, unused);
  const ResultParts parts;
  Progress progress;
  progress.has_summary = scratch.tiles.summary.is_kept();
  Work work{plan, problem, problem.shape, scratch.tiles, families, parts, queue, progress};
  work.tangents = &scratch.tangents;
  scratch.tangents.clear_zeros(queue);
  const LoadedKernel& loaded = plan.kernel(generator::Pass::jvp);
  launcher_of(loaded.kernel.family).jvp(loaded, work);
}

}  // namespace attnjit::runtime
