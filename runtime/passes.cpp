#include "runtime/passes.hpp"

#include "generator/hopper.hpp"

namespace attnjit::runtime {

using generator::Pass;

BiasGradient gradient_kind_of(const View& bias) {
  if (!bias) return BiasGradient::none;
  if (bias.sizes[kColumn] == 1) return BiasGradient::per_query;
  return bias.sizes[kRow] == 1 ? BiasGradient::per_key : BiasGradient::per_score;
}

WantedGradients every_gradient(const Shape& shape) {
  return {.bias = gradient_kind_of(shape.bias), .sinks = bool(shape.sinks)};
}

Passes forward_passes(const generator::Variant& variant) {
  Passes passes;
  passes.add_if(variant.ragged, Pass::list_tiles);
  passes.add_if(true, Pass::forward);
  return passes;
}

Passes backward_passes(const generator::Variant& variant, const WantedGradients& wanted) {
  const auto bias_is = [&](BiasGradient kind) {
    return wanted.bias == kind || wanted.bias == BiasGradient::any;
  };
  const bool fused = generator::hopper::fuses_dk_and_dv(variant);
  Passes passes;
  passes.add_if(true, Pass::row_terms);
  passes.add_if(variant.ragged, Pass::list_tiles);
  passes.add_if(wanted.q, Pass::dq);
  passes.add_if(fused && (wanted.k || wanted.v), Pass::dkv);
  passes.add_if(!fused && wanted.k, Pass::dk);
  passes.add_if(!fused && wanted.v, Pass::dv);
  passes.add_if(bias_is(BiasGradient::per_score), Pass::dbias);
  passes.add_if(bias_is(BiasGradient::per_key), Pass::dkeybias);
  passes.add_if(bias_is(BiasGradient::per_key) || bias_is(BiasGradient::per_query) || wanted.sinks,
                Pass::sum);
  return passes;
}

Plan plan_of(const Shape& shape, const ContextScope& context, std::string_view schedule) {
  const Device& on = device(context.ordinal());
  return {on, shape.variant(on.architecture), shape.bucket(), schedule};
}

}  // namespace attnjit::runtime
