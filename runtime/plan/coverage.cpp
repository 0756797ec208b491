#include "runtime/plan/coverage.hpp"

#include <set>

#include "generator/select/families.hpp"
#include "generator/spec/buckets.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/plan/variant_of.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

using generator::Feature;
using generator::kBucketEnds;
using generator::kShortKeyStep;
using generator::Pass;
using generator::Stage;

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
      classes.insert(length_class(shape, queries, keys));
  }
  // Lengths stand for packed sequences too. The advice after a miss knows nothing of invariance.
  if ((shape.batch_invariant || lengths == LengthRange()) && shape.is_ragged() && !shape.blocks &&
      !shape.has_e4m3_inputs())
    classes.insert({generator::length_bucket(kLongestSequence, kLongestSequence), 0, false, true});
  return classes;
}

// A tuning file can move a call to any family that serves it.
void add_other_families(Passes& passes, const generator::Variant& variant) {
  for (const generator::Family* const family : generator::families()) {
    if (can_serve(*family, variant.for_pass(Pass::forward)))
      family->add_helpers(variant, false, passes);
  }
}

// Those that a call runs only at some sizes, or once another family serves it.
void add_occasional_helpers(Passes& passes, generator::Variant variant, Stage stage) {
  variant.features = variant.features - generator::kShapeClasses;
  const generator::Variant lead = variant.for_pass(lead_of(stage));
  const bool has_gradients = writes_dq(lead.pass);
  passes.add_if(lead.may_split() || (has_gradients && variant.has_bias()), Pass::add_splits);
  passes.add_if(!has_gradients && !variant.has(Feature::ragged) && !variant.is_sparse(),
                Pass::clear_tickets);
  passes.add_if(lead.is_summarised(), Pass::summarise_mask);
}

Passes every_pass(const Shape& shape, const generator::Variant& variant,
                  const generator::Overrides& overrides, Stage stage) {
  WantedGradients wanted = every_gradient(shape);
  if (shape.bias) wanted.bias = BiasGradient::any;
  wanted.copy_of_grad_out = true;
  Passes passes = passes_of(stage, variant, wanted, overrides);
  passes.add_if(stage == Stage::backward, Pass::restore_statistics);
  if (stage == Stage::forward && overrides.family.empty()) add_other_families(passes, variant);
  add_occasional_helpers(passes, variant, stage);
  passes.add_if(stage == Stage::forward && shape.dropout_state, Pass::advance_dropout);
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
                                       const LengthRange& lengths, Stage stage) {
  check_lengths(lengths);
  const bool is_forward = stage == Stage::forward;
  std::vector<generator::Variant> forms{variant};
  if (shape.bias && shape.bias.dtype != DType::f32 && !shape.q_starts) {
    forms.front().set_bias(Feature::staged_bias);
    forms.emplace_back(variant).set_bias(Feature::direct_bias);
  }
  // A wide v may be a view of k, whether the call says so or not.
  if (is_forward && !shape.values_in_keys &&
      may_have_values_in_keys(shape.head_size, shape.value_size)) {
    for (generator::Variant form : std::vector(forms)) {
      form.features.set(Feature::values_in_keys);
      forms.push_back(form);
    }
  }
  // A forward that trains stays in 16 bits.
  if (is_forward && variant.has(Feature::eight_bit) && !shape.batch_invariant) {
    for (generator::Variant form : std::vector(forms)) {
      form.features.set(Feature::exact, !form.has(Feature::exact));
      forms.push_back(form);
    }
  }
  const bool has_pair_sizes = (shape.bias || variant.has(generator::Feature::finite_key_mask)) &&
                              may_have_pair_form(shape) &&
                              lengths.max_queries >= generator::kFewestSteadyQueries;

  std::vector<NeededKernel> kernels;
  generator::Variant like = variant;
  const auto add_passes = [&](int bucket) {
    for (const bool is_small : {false, true}) {
      like.features.set(Feature::few_heads,
                        is_small && like.short_keys > generator::kMostSingleBlockKeys);
      like.features.set(Feature::few_tiles, is_small && may_have_few_tiles(shape, like));
      like.features.set(Feature::ordered,
                        !is_small && may_be_ordered(shape, like, generator::longest_in(bucket)));
      for (const Pass pass : every_pass(shape, like, overrides, stage)) {
        if (is_helper(pass) || family_for(like.for_pass(pass), overrides.family) != nullptr)
          kernels.push_back({like, bucket, pass});
      }
    }
  };
  // Lengths stand for packed sequences too.
  const auto add_packings = [&](const generator::LengthClass& own, bool is_small_step) {
    like.features.set(Feature::invariant, variant.has(Feature::invariant));
    like.features.set(Feature::serving,
                      is_serving(shape, like, bool(shape.q_starts), is_small_step));
    add_passes(own.bucket);
    if (!is_forward || !own.decoding || !shape.is_ragged() || shape.q_starts) return;
    const generator::Features unpacked = like.features;
    like.features.set(Feature::invariant, shape.wants_invariance() && !like.has(Feature::few_rows));
    like.features.set(Feature::serving);
    if (like.features != unpacked) add_passes(own.bucket);
  };
  const auto add_row_counts = [&](const generator::LengthClass& own) {
    for (const bool is_decoded : {own.decoding && !variant.has_quantised_keys(), false}) {
      like.features.set(Feature::few_rows, is_decoded || own.few_queries);
      if (own.decoding) add_packings(own, true);
      add_packings(own, false);
    }
  };
  for (const generator::LengthClass& own : classes_within(lengths, shape)) {
    for (const generator::Variant& form : forms) {
      like = form;
      like.short_keys = own.short_keys;
      like.features.set(Feature::decoding, own.decoding);
      like.features.set(Feature::pair_form, false);
      like.features.set(Feature::additive_mask);
      if (shape.bias && may_have_additive_mask(shape)) add_row_counts(own);
      like.features.set(Feature::additive_mask, false);
      add_row_counts(own);
      like.features.set(Feature::pair_form);
      if (has_pair_sizes) add_row_counts(own);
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
