#include "runtime/plan/coverage.hpp"

#include <set>

#include "generator/select/families.hpp"
#include "generator/spec/buckets.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

using generator::BiasKind;
using generator::kBucketEnds;
using generator::kShortKeyStep;
using generator::Pass;

std::set<generator::LengthClass> classes_within(const LengthRange& lengths, const Shape& shape) {
  // Both ends of each stretch in which neither kind of bucket changes.
  const auto samples = [](std::int64_t least, std::int64_t most) {
    std::set<std::int64_t> chosen{least, most};
    const auto add_around = [&](std::int64_t end) {
      for (const int step : {-1, 0, 1}) chosen.insert(std::clamp(end + step, least, most));
    };
    for (int length = 0; length <= generator::kMostShortKeys; length += kShortKeyStep)
      add_around(length);
    for (const std::int64_t end : kBucketEnds) add_around(end);
    return chosen;
  };
  std::set<generator::LengthClass> classes;
  // A packed batch goes by the mean length of its sequences.
  for (const std::int64_t queries :
       samples(shape.q_starts ? 0 : lengths.min_queries, lengths.max_queries)) {
    for (const std::int64_t keys : samples(shape.q_starts ? 0 : lengths.min_keys, lengths.max_keys))
      classes.insert(shape.length_class(queries, keys));
  }
  // Lengths stand for packed sequences too. The advice after a miss knows nothing of invariance.
  if ((shape.batch_invariant || lengths == LengthRange()) && shape.is_ragged() && !shape.blocks)
    classes.insert({generator::length_bucket(kLongestSequence, kLongestSequence), 0, false, true});
  return classes;
}

// A tuning file can move a call into the decode family, or out of it.
void add_either_family(Passes& passes, generator::Variant variant) {
  const auto add = [&](Pass pass) {
    passes.add_if(std::find(passes.begin(), passes.end(), pass) == passes.end(), pass);
  };
  add(Pass::merge_splits);
  variant.decoding = false;
  for (const Pass pass : forward_passes(variant)) add(pass);
}

Passes every_pass(const Shape& shape, const generator::Variant& variant,
                  const generator::Overrides& overrides, bool backward) {
  if (backward) {
    WantedGradients wanted = every_gradient(shape);
    if (shape.bias) wanted.bias = BiasGradient::any;
    wanted.copy_of_grad_out = true;
    Passes passes = backward_passes(variant, wanted, overrides);
    passes.add_if(true, Pass::restore_statistics);
    return passes;
  }
  Passes passes = forward_passes(variant, overrides);
  if (variant.decoding && !variant.quantised && overrides.family.empty())
    add_either_family(passes, variant);
  passes.add_if(bool(shape.dropout_state), Pass::advance_dropout);
  return passes;
}

// As a caller of build_blocks gives it, who has no use for the score function or what that reads.
generator::SharedCode mask_alone(generator::FunctionCode code) {
  const auto is_unread = [&](const auto& named) {
    return !generator::mentions(code.mask, named.name);
  };
  code.score.clear();
  std::erase_if(code.tensors, is_unread);
  std::erase_if(code.scalars, is_unread);
  return generator::SharedCode(std::move(code));
}

}  // namespace

void check_lengths(const LengthRange& lengths) {
  const auto check = [](const char* name, std::int64_t least, std::int64_t most) {
    if (least < 0 || least > most)
      refuse("lengths: expected 0 <= min_{0} <= max_{0}, found {1} and {2}", name, least, most);
  };
  check("queries", lengths.min_queries, lengths.max_queries);
  check("keys", lengths.min_keys, lengths.max_keys);
}

std::vector<NeededKernel> kernels_like(const Shape& shape, const generator::Variant& variant,
                                       const generator::Overrides& overrides,
                                       const LengthRange& lengths, bool backward) {
  check_lengths(lengths);
  std::vector<BiasKind> biases{variant.bias};
  if (shape.bias && shape.bias.dtype != DType::f32 && !shape.q_starts)
    biases = {BiasKind::staged, BiasKind::direct};
  const bool may_have_pair_form = (shape.bias || variant.finite_key_mask) &&
                                  shape.may_have_pair_form() &&
                                  lengths.max_queries >= generator::kFewestSteadyQueries;

  std::vector<NeededKernel> kernels;
  generator::Variant like = variant;
  const auto add_passes = [&](int bucket) {
    for (const Pass pass : every_pass(shape, like, overrides, backward)) {
      if (is_helper(pass) || family_for(like.for_pass(pass), overrides.family) != nullptr)
        kernels.push_back({like, bucket, pass});
    }
  };
  const auto add_row_counts = [&](const generator::LengthClass& own) {
    like.few_rows = true;
    if (own.decoding && !variant.quantised) add_passes(own.bucket);
    like.few_rows = own.few_queries;
    add_passes(own.bucket);
  };
  for (const generator::LengthClass& own : classes_within(lengths, shape)) {
    for (const BiasKind bias : biases) {
      like.short_keys = own.short_keys;
      like.decoding = own.decoding;
      like.bias = bias;
      like.pair_form = false;
      add_row_counts(own);
      like.pair_form = true;
      if (may_have_pair_form) add_row_counts(own);
    }
  }
  if (!variant.has_mask_function()) return kernels;
  // A mask function may come with lists or without.
  for (const Pass pass : {Pass::build_blocks, Pass::find_runs, Pass::list_runs, Pass::link_blocks})
    kernels.push_back({variant, 0, pass});
  like.functions = mask_alone(*variant.functions);
  kernels.push_back({like, 0, Pass::build_blocks});
  return kernels;
}

}  // namespace attnjit::runtime
