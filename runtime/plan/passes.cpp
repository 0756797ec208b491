#include "runtime/plan/passes.hpp"

#include "generator/select/families.hpp"
#include "generator/spec/tangents.hpp"

namespace attnjit::runtime {

using generator::Pass;

namespace {

// `lead` stands for the whole forward or backward.
Passes helpers_of_family(const generator::Variant& variant, Pass lead, std::string_view forced) {
  Passes passes;
  if (const generator::Family* const family = family_for(variant.for_pass(lead), forced))
    family->add_helpers(variant, is_gradient(lead), passes);
  return passes;
}

}  // namespace

BiasGradient gradient_kind_of(const View& bias) {
  if (!bias) return BiasGradient::none;
  if (bias.sizes[kColumn] == 1) return BiasGradient::per_query;
  return bias.sizes[kRow] == 1 ? BiasGradient::per_key : BiasGradient::per_score;
}

WantedGradients every_gradient(const Shape& shape) {
  return {.bias = gradient_kind_of(shape.bias),
          .sinks = bool(shape.sinks),
          .tensors = shape.functions.has_gradient(shape.functions.tensors())};
}

Passes forward_passes(const generator::Variant& variant, const generator::Overrides& overrides) {
  Passes passes = helpers_of_family(variant, Pass::forward, overrides.family);
  passes.add_if(variant.is_summarised(), Pass::summarise_mask);
  if (const generator::Variant own = variant.for_pass(Pass::forward);
      own.has_eight_bit_products()) {
    passes.add_if(own.has(generator::Feature::eight_bit), Pass::common_keys);
    passes.add(Pass::write_slabs);
  }
  passes.add(Pass::forward);
  return passes;
}

Passes backward_passes(const generator::Variant& variant, const WantedGradients& wanted,
                       const generator::Overrides& overrides) {
  const bool has_dqbias = wanted.q && wanted.bias_is(BiasGradient::per_score) &&
                          fuses_bias_gradient(variant, overrides.family);
  Passes passes = helpers_of_family(variant, Pass::dq, overrides.family);
  passes.add_if(wanted.q && wanted.correction && variant.has_residue(), Pass::common_keys);
  if (generator::fuses_pair_backward(variant, overrides)) {
    passes.add_if(wanted.sinks || wanted.copy_of_grad_out || wanted.row_gradients, Pass::row_terms);
    passes.add(Pass::dqkvbias);
    passes.add_if(wanted.sinks, Pass::sum);
    return passes;
  }
  const bool fuses = generator::fuses_backward(variant, overrides);
  passes.add_if(variant.for_pass(fuses ? Pass::dqkv : Pass::dq).is_summarised(),
                Pass::summarise_mask);
  if (fuses) {
    passes.add_if(wanted.bias != BiasGradient::none || wanted.sinks || wanted.copy_of_grad_out ||
                      wanted.row_gradients,
                  Pass::row_terms);
    passes.add_if(wanted.q || wanted.k || wanted.v, Pass::dqkv);
  } else {
    const bool together = generator::joins_dk_and_dv(variant, overrides);
    passes.add(Pass::row_terms);
    const bool orders = wanted.q && (wanted.k || wanted.v) && orders_backward(variant, overrides);
    passes.add_if(orders, Pass::dkvq);
    // The heads that need correcting are left to these.
    if (!orders || (wanted.correction && variant.has_residue())) {
      passes.add_if(wanted.q && (!has_dqbias || wanted.bias == BiasGradient::any), Pass::dq);
      passes.add_if(has_dqbias, Pass::dqbias);
      passes.add_if(together && (wanted.k || wanted.v), Pass::dkv);
      passes.add_if(!together && wanted.k, Pass::dk);
      passes.add_if(!together && wanted.v, Pass::dv);
    }
  }
  passes.add_if(
      wanted.bias == BiasGradient::any || (wanted.bias_is(BiasGradient::per_score) && !has_dqbias),
      Pass::dbias);
  passes.add_if(wanted.bias_is(BiasGradient::per_key), Pass::dkeybias);
  passes.add_if(wanted.has_sums(), Pass::sum);
  passes.add_if(wanted.tensors, Pass::round_sums);
  passes.add_if(wanted.tensors, Pass::dtensor);
  return passes;
}

Passes jvp_passes(const generator::Variant& variant) {
  Passes passes;
  add_tile_lists(variant, false, passes);
  passes.add_if(variant.for_pass(Pass::jvp).is_summarised(), Pass::summarise_mask);
  passes.add(Pass::jvp);
  return passes;
}

Passes double_backward_passes(const generator::Variant& variant, const WantedGradients& wanted) {
  Passes passes;
  add_tile_lists(variant, true, passes);
  passes.add_if(wanted.q && wanted.correction && variant.has_residue(), Pass::common_keys);
  passes.add_if(variant.for_pass(Pass::d2q).is_summarised(), Pass::summarise_mask);
  passes.add(Pass::row_terms);
  passes.add(Pass::tangent_terms);
  passes.add_if(wanted.q, Pass::d2q);
  const bool together = joins_tangents(variant);
  passes.add_if(together && (wanted.k || wanted.v), Pass::d2kv);
  passes.add_if(!together && wanted.k, Pass::d2k);
  passes.add_if(!together && wanted.v, Pass::d2v);
  passes.add_if(wanted.bias_is(BiasGradient::per_score), Pass::d2bias);
  passes.add_if(wanted.bias_is(BiasGradient::per_key), Pass::d2keybias);
  passes.add_if(wanted.has_sums(), Pass::sum);
  return passes;
}

Passes passes_of(generator::Stage stage, const generator::Variant& variant,
                 const WantedGradients& wanted, const generator::Overrides& overrides) {
  using enum generator::Stage;
  if (stage == forward) return forward_passes(variant, overrides);
  if (stage == backward) return backward_passes(variant, wanted, overrides);
  return stage == jvp ? jvp_passes(variant) : double_backward_passes(variant, wanted);
}

}  // namespace attnjit::runtime
