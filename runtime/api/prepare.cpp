// The calls that load or describe kernels and launch none.

#include "runtime/api/prepare.hpp"

#include <future>
#include <vector>

#include "runtime/api/recorded_plan.hpp"
#include "runtime/plan/coverage.hpp"
#include "runtime/plan/passes.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;
using generator::Stage;

// The call's outputs and pointers may be left out.
Plan plan_for(const Attention& call, const Shape& shape, const ContextScope& context, Stage stage) {
  return recorded_plan(call, shape, Matrices(call, shape).layout(), context, lead_of(stage));
}

void load_like(const Attention& call, Stage stage, const LengthRange& lengths, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const Plan plan = plan_for(call, shape, context, stage);
  std::vector<std::pair<Plan, Pass>> kernels;
  for (const auto& [variant, bucket, pass] :
       kernels_like(shape, plan.variant, plan.overrides, lengths, stage)) {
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

// Its main kernels, where it is asked for every gradient.
std::vector<Explanation> explain_stage(const Attention& call, Stage stage, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const Plan plan = plan_for(call, shape, context, stage);
  std::vector<std::future<Explanation>> compiles;
  for (const Pass pass : passes_of(stage, plan.variant, every_gradient(shape), plan.overrides)) {
    // The first compiles on this thread, and any others beside it.
    const std::launch policy = compiles.empty() ? std::launch::deferred : std::launch::async;
    if (!is_helper(pass)) compiles.push_back(std::async(policy, explain_pass, call, plan, pass));
  }
  std::vector<Explanation> explanations;
  explanations.reserve(compiles.size());
  for (auto& compile : compiles) explanations.push_back(compile.get());
  return explanations;
}

}  // namespace

void prepare_stage(const Attention& call, Stage stage, const LengthRange& lengths, Stream stream) {
  load_like(call, stage, lengths, stream);
  // Without statistics, the backward may have to run the forward again.
  if (stage == Stage::backward && !is_present(call.statistics) && is_present(call.lse))
    load_like(call, Stage::forward, lengths, stream);
}

}  // namespace attnjit::runtime

namespace attnjit {

void prepare(const Attention& call, const LengthRange& lengths, Stream stream) {
  runtime::prepare_stage(call, generator::Stage::forward, lengths, stream);
}

void prepare_backward(const Attention& call, const LengthRange& lengths, Stream stream) {
  runtime::prepare_stage(call, generator::Stage::backward, lengths, stream);
}

void prepare_jvp(const Attention& call, const LengthRange& lengths, Stream stream) {
  runtime::prepare_stage(call, generator::Stage::jvp, lengths, stream);
}

void prepare_double_backward(const Attention& call, const LengthRange& lengths, Stream stream) {
  runtime::prepare_stage(call, generator::Stage::double_backward, lengths, stream);
}

Explanation explain(const Attention& call, Stream stream) {
  return runtime::explain_stage(call, generator::Stage::forward, stream).front();
}

std::vector<Explanation> explain_backward(const Attention& call, Stream stream) {
  return runtime::explain_stage(call, generator::Stage::backward, stream);
}

Explanation explain_jvp(const Attention& call, Stream stream) {
  return runtime::explain_stage(call, generator::Stage::jvp, stream).front();
}

std::vector<Explanation> explain_double_backward(const Attention& call, Stream stream) {
  return runtime::explain_stage(call, generator::Stage::double_backward, stream);
}

}  // namespace attnjit
