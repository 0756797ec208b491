// The calls that load or describe kernels and launch none.

#include <future>
#include <vector>

#include "generator/schedule_table.hpp"
#include "runtime/explain.hpp"
#include "runtime/passes.hpp"
#include "runtime/refuse.hpp"

namespace attnjit {
namespace {

using namespace runtime;
using generator::BiasKind;
using generator::length_bucket;
using generator::Pass;

void check_range(const char* name, std::int64_t least, std::int64_t most) {
  if (least < 0 || least > most) {
    refuse("lengths: expected 0 <= min_{0} <= max_{0}, found {1} and {2}", name, least, most);
  }
}

// Every plan that other lengths and strides could lead to.
std::vector<Plan> plans_like(Plan plan, const Shape& shape, const LengthRange& lengths) {
  check_range("queries", lengths.min_queries, lengths.max_queries);
  check_range("keys", lengths.min_keys, lengths.max_keys);
  std::vector<BiasKind> biases{plan.variant.bias};
  if (shape.bias && shape.bias.dtype != DType::f32 && !shape.q_starts)
    biases = {BiasKind::staged, BiasKind::direct};

  std::vector<Plan> plans;
  // A packed batch goes by the mean length of its sequences.
  plan.bucket = shape.q_starts ? 0 : length_bucket(lengths.min_queries, lengths.min_keys);
  for (; plan.bucket <= length_bucket(lengths.max_queries, lengths.max_keys); ++plan.bucket) {
    for (const BiasKind bias : biases) {
      plan.variant.bias = bias;
      plans.push_back(plan);
    }
  }
  return plans;
}

Explanation explain_pass(const Plan& plan, Pass pass) {
  const generator::Kernel kernel =
      choose_kernel(plan.variant.for_pass(pass), plan.bucket, plan.schedule);
  // The emulator runs PTX, which has no register counts.
  return explanation_of(kernel, image_for(kernel, Format::cubin));
}

}  // namespace

void prepare(const Attention& call, const LengthRange& lengths, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const Plan plan = plan_of(shape, context, call.schedule);
  Passes passes = forward_passes(plan.variant);
  passes.add_if(bool(shape.dropout_state), Pass::advance_dropout);
  load_kernels(plans_like(plan, shape, lengths), passes);
}

void prepare_backward(const Attention& call, const LengthRange& lengths, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const Plan plan = plan_of(shape, context, call.schedule);
  WantedGradients wanted = every_gradient(shape);
  if (shape.bias) wanted.bias = BiasGradient::any;
  load_kernels(plans_like(plan, shape, lengths), backward_passes(plan.variant, wanted));
}

Explanation explain(const Attention& call, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  return explain_pass(plan_of(shape, context, call.schedule), Pass::forward);
}

std::vector<Explanation> explain_backward(const Attention& call, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const Plan plan = plan_of(shape, context, call.schedule);
  std::vector<std::future<Explanation>> compiles;
  for (const Pass pass : backward_passes(plan.variant, every_gradient(shape))) {
    if (!is_helper(pass))
      compiles.push_back(std::async(std::launch::async, explain_pass, plan, pass));
  }
  std::vector<Explanation> explanations;
  explanations.reserve(compiles.size());
  for (auto& compile : compiles) explanations.push_back(compile.get());
  return explanations;
}

}  // namespace attnjit
