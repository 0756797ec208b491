// The calls that load or describe kernels and launch none.

#include <future>
#include <vector>

#include "runtime/api/recorded_plan.hpp"
#include "runtime/plan/coverage.hpp"
#include "runtime/plan/passes.hpp"

namespace attnjit {
namespace {

using namespace runtime;
using generator::Pass;

// The call's outputs and pointers may be left out.
Plan plan_for(const Attention& call, const Shape& shape, const ContextScope& context, Pass pass) {
  return recorded_plan(call, shape, Matrices(call, shape).layout(), context, pass);
}

void load_like(const Attention& call, const LengthRange& lengths, Stream stream, bool backward) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const Plan plan = plan_for(call, shape, context, backward ? Pass::dq : Pass::forward);
  std::vector<std::pair<Plan, Pass>> kernels;
  for (const auto& [variant, bucket, pass] :
       kernels_like(shape, plan.variant, plan.overrides, lengths, backward)) {
    kernels.emplace_back(Plan(plan.device, variant, bucket, plan.overrides), pass);
  }
  load_kernels(kernels);
}

Explanation explain_pass(const Attention& call, const Plan& plan, Pass pass) {
  const generator::Kernel kernel = plan.choose(pass);
  // The emulator runs PTX, which has no register counts.
  return explanation_of(call, plan.variant.for_pass(pass), kernel,
                        image_for(kernel, Format::cubin));
}

}  // namespace

void prepare(const Attention& call, const LengthRange& lengths, Stream stream) {
  load_like(call, lengths, stream, false);
}

void prepare_backward(const Attention& call, const LengthRange& lengths, Stream stream) {
  load_like(call, lengths, stream, true);
  // Without statistics, the backward may have to run the forward again.
  if (!is_present(call.statistics) && is_present(call.lse)) load_like(call, lengths, stream, false);
}

Explanation explain(const Attention& call, Stream stream) {
  const ContextScope context(stream, call.q.data);
  return explain_pass(call, plan_for(call, Shape(call), context, Pass::forward), Pass::forward);
}

std::vector<Explanation> explain_backward(const Attention& call, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const Plan plan = plan_for(call, shape, context, Pass::dq);
  std::vector<std::future<Explanation>> compiles;
  for (const Pass pass : backward_passes(plan.variant, every_gradient(shape), plan.overrides)) {
    if (!is_helper(pass))
      compiles.push_back(std::async(std::launch::async, explain_pass, call, plan, pass));
  }
  std::vector<Explanation> explanations;
  explanations.reserve(compiles.size());
  for (auto& compile : compiles) explanations.push_back(compile.get());
  return explanations;
}

}  // namespace attnjit
