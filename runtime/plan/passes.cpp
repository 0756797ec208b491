#include "runtime/plan/passes.hpp"

#include "generator/families/decode/family.hpp"
#include "generator/families/pair/family.hpp"
#include "generator/select/families.hpp"

namespace attnjit::runtime {

using generator::Pass;

namespace {

// The pair family needs a helper to copy a bias, and to add up the parts of its gradient.
bool adds_groups(const generator::Variant& variant, const generator::Overrides& overrides) {
  return variant.pair_form && variant.bias != generator::BiasKind::none &&
         is_served_by(generator::pair::kFamily, variant, overrides.family);
}

void add_listing(Passes& passes, const generator::Variant& variant, bool has_key_rows) {
  passes.add_if(variant.block_lists && has_key_rows, Pass::link_blocks);
  passes.add_if(variant.is_sparse(), variant.block_lists ? Pass::list_runs : Pass::find_runs);
  passes.add_if(variant.ragged || variant.is_sparse(), Pass::list_tiles);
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
  Passes passes;
  passes.add_if(adds_groups(variant, overrides), Pass::add_groups);
  const bool decodes = is_served_by(generator::decode::kFamily, variant, overrides.family);
  if (!decodes) add_listing(passes, variant, false);
  passes.add_if(decodes, Pass::merge_splits);
  passes.add_if(true, Pass::forward);
  return passes;
}

Passes backward_passes(const generator::Variant& variant, const WantedGradients& wanted,
                       const generator::Overrides& overrides) {
  const auto bias_is = [&](BiasGradient kind) {
    return wanted.bias == kind || wanted.bias == BiasGradient::any;
  };
  const bool in_pair_family = adds_groups(variant, overrides);
  const bool has_dqbias = in_pair_family && bias_is(BiasGradient::per_score);
  Passes passes;
  passes.add_if(in_pair_family, Pass::add_groups);
  passes.add_if(wanted.q && wanted.correction && variant.has_residue(), Pass::common_keys);
  if (generator::fuses_backward(variant, overrides)) {
    passes.add_if(wanted.bias != BiasGradient::none || wanted.sinks || wanted.copy_of_grad_out ||
                      wanted.row_gradients,
                  Pass::row_terms);
    passes.add_if(wanted.q || wanted.k || wanted.v, Pass::dqkv);
  } else {
    const bool together = variant.fits_dk_and_dv();
    passes.add_if(true, Pass::row_terms);
    add_listing(passes, variant, true);
    passes.add_if(wanted.q && (!has_dqbias || wanted.bias == BiasGradient::any), Pass::dq);
    passes.add_if(has_dqbias, Pass::dqbias);
    passes.add_if(together && (wanted.k || wanted.v), Pass::dkv);
    passes.add_if(!together && wanted.k, Pass::dk);
    passes.add_if(!together && wanted.v, Pass::dv);
  }
  passes.add_if(bias_is(BiasGradient::per_score) && !has_dqbias, Pass::dbias);
  passes.add_if(bias_is(BiasGradient::per_key), Pass::dkeybias);
  passes.add_if(bias_is(BiasGradient::per_key) || bias_is(BiasGradient::per_query) || wanted.sinks,
                Pass::sum);
  passes.add_if(wanted.tensors, Pass::round_sums);
  passes.add_if(wanted.tensors, Pass::dtensor);
  return passes;
}

}  // namespace attnjit::runtime
