#include "tests/support/random_schedule.hpp"

#include <algorithm>

#include "generator/select/families.hpp"
#include "generator/select/generate.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/reference/staged_call.hpp"

namespace attnjit::testing {
namespace {

using generator::Pass;

std::string fitting_schedule(Draws& draws, const generator::Variant& variant,
                             std::string_view forced) {
  const auto field = [&](int least, int most) {
    return static_cast<int>(draws.between(least, most));
  };
  const generator::Family& family = *generator::family_for(variant, forced);
  const bool is_hopper = family.name == "hopper";
  for (;;) {
    generator::Schedule drawn{.block_m = family.name != "portable" && family.name != "decode"
                                             ? 64 * field(1, 4)
                                             : 16 * field(1, 16),
                              .block_n = 16 * field(1, is_hopper || draws.one_in(4) ? 16 : 6),
                              .stages = field(1, 4),
                              .tile_stages = field(1, 2),
                              .tile_in_registers = field(0, 1),
                              .ping_pong = field(0, variant.pass == Pass::forward ? 1 : 2),
                              .conditional_rescale = std::min(field(0, 3), 1),
                              .polynomial_exp2 = 3 * field(0, 2),
                              .bias_stages = field(1, 3),
                              .chained = field(0, 1),
                              .strips = field(1, 2),
                              .span = field(1, 3),
                              .paired = field(0, 1),
                              .late_loads = field(0, 1),
                              .entries = field(1, 6),
                              .warp_entries = field(1, 4),
                              .step_n = 32 * field(1, 2),
                              .short_cut = std::min(field(0, 3), 1)};
    drawn.long_block_n = drawn.paired * drawn.step_n;
    drawn.sliced = drawn.chained;
    drawn.crossed = drawn.tile_stages - 1;
    if (variant.pass == Pass::dqkv) drawn.block_m = is_hopper ? 128 : variant.short_keys;
    std::string text = to_text(drawn, family.fields, variant.pass);
    try {
      generate(variant, 0, {forced, text});
      return text;
    } catch (const std::invalid_argument&) {
      continue;
    }
  }
}

}  // namespace

std::string random_schedule(Draws& draws, const RandomCall& call) {
  const Attention described = reference::describe(call.inputs);
  const runtime::Shape shape(described);
  const std::string_view family = runtime::overrides_of(call.inputs.options).family;
  generator::Variant variant =
      variant_of(shape, architecture(),
                 call.is_aligned ? generator::Layout::even_heads : generator::Layout::unaligned);
  // A staged bias takes the most room, so what fits with one fits without.
  if (variant.has(generator::Feature::direct_bias))
    variant.set_bias(generator::Feature::staged_bias);
  runtime::Passes passes;
  if (call.inputs.has_tangents()) {
    passes = runtime::double_backward_passes(variant, runtime::every_gradient(shape));
    passes.add(Pass::jvp);
  } else if (call.trains()) {
    passes = runtime::backward_passes(variant, runtime::every_gradient(shape),
                                      {family, draws.one_in(3)            ? "dq.stages=2"
                                               : variant.fits_dk_and_dv() ? "dqkvbias.stages=2"
                                                                          : "dkv.stages=2"});
  }
  passes.add(Pass::forward);
  std::string schedule;
  for (const Pass pass : passes) {
    if (!is_helper(pass) && !draws.one_in(3))
      schedule += fitting_schedule(draws, variant.for_pass(pass), family) + ",";
  }
  return schedule;
}

}  // namespace attnjit::testing
