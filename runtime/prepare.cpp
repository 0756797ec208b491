// The calls that load or describe kernels and launch none.

#include <future>
#include <set>
#include <vector>

#include "generator/buckets.hpp"
#include "runtime/dispatch.hpp"
#include "runtime/passes.hpp"
#include "runtime/refuse.hpp"

namespace attnjit {
namespace {

using namespace runtime;
using generator::BiasKind;
using generator::kBucketEnds;
using generator::kShortKeyStep;
using generator::length_bucket;
using generator::Pass;
using generator::short_key_bucket;

void check_range(const char* name, std::int64_t least, std::int64_t most) {
  if (least < 0 || least > most) {
    refuse("lengths: expected 0 <= min_{0} <= max_{0}, found {1} and {2}", name, least, most);
  }
}

// Every plan that other lengths and batch sizes, and another layout of the bias, could lead to.
std::vector<Plan> plans_like(Plan plan, const Shape& shape, const LengthRange& lengths) {
  check_range("queries", lengths.min_queries, lengths.max_queries);
  check_range("keys", lengths.min_keys, lengths.max_keys);
  std::vector<BiasKind> biases{plan.variant.bias};
  if (shape.bias && shape.bias.dtype != DType::f32 && !shape.q_starts)
    biases = {BiasKind::staged, BiasKind::direct};

  // One length from each stretch in which neither kind of bucket changes.
  const auto samples = [](std::int64_t least, std::int64_t most) {
    std::set<std::int64_t> chosen{least, most};
    for (int length = 0; length <= generator::kMostShortKeys; length += kShortKeyStep)
      chosen.insert(std::clamp<std::int64_t>(length, least, most));
    for (const std::int64_t end : kBucketEnds) chosen.insert(std::clamp(end, least, most));
    return chosen;
  };
  std::set<std::pair<int, int>> buckets;
  // A packed batch goes by the mean length of its sequences.
  for (const std::int64_t queries :
       samples(shape.q_starts ? 0 : lengths.min_queries, lengths.max_queries)) {
    for (const std::int64_t keys :
         samples(shape.q_starts ? 0 : lengths.min_keys, lengths.max_keys)) {
      buckets.emplace(length_bucket(queries, keys),
                      shape.is_ragged() ? 0 : short_key_bucket(queries, keys));
    }
  }

  const bool may_have_pair_form = (shape.bias || plan.variant.finite_key_mask) &&
                                  lengths.max_queries >= generator::kFewestSteadyQueries;
  std::vector<Plan> plans;
  for (const auto& [bucket, short_keys] : buckets) {
    for (const BiasKind bias : biases) {
      plan.bucket = bucket;
      plan.variant.short_keys = short_keys;
      plan.variant.bias = bias;
      plan.variant.pair_form = false;
      plans.push_back(plan);
      plan.variant.pair_form = true;
      if (may_have_pair_form) plans.push_back(plan);
    }
  }
  return plans;
}

template <class PassesOf>
void load_like(const Attention& call, const LengthRange& lengths, Stream stream, Pass first,
               PassesOf passes_of) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  std::vector<std::pair<Plan, Pass>> kernels;
  for (const Plan& plan : plans_like(plan_of(call, context, first), shape, lengths)) {
    for (const Pass pass : passes_of(plan, shape)) kernels.emplace_back(plan, pass);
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
  load_like(call, lengths, stream, Pass::forward, [](const Plan& plan, const Shape& shape) {
    Passes passes = forward_passes(plan.variant, plan.overrides);
    passes.add_if(bool(shape.dropout_state), Pass::advance_dropout);
    return passes;
  });
}

void prepare_backward(const Attention& call, const LengthRange& lengths, Stream stream) {
  load_like(call, lengths, stream, Pass::dq, [](const Plan& plan, const Shape& shape) {
    WantedGradients wanted = every_gradient(shape);
    if (shape.bias) wanted.bias = BiasGradient::any;
    wanted.copy_of_grad_out = true;
    return backward_passes(plan.variant, wanted, plan.overrides);
  });
}

Explanation explain(const Attention& call, Stream stream) {
  const ContextScope context(stream, call.q.data);
  return explain_pass(call, plan_of(call, context), Pass::forward);
}

std::vector<Explanation> explain_backward(const Attention& call, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const Plan plan = plan_of(call, context, Pass::dq);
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
