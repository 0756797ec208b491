#include "runtime/plan/dispatch.hpp"

#include <fmt/ranges.h>

#include "generator/select/families.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/cuda/compile_log.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {

std::vector<std::string> inputs_of(Attention call) {
  std::vector<std::string> lines;
  for_each_input(call, [&](const char* name, const Input& tensor) {
    if (!is_present(tensor)) return;
    std::string& line = lines.emplace_back(
        fmt::format("{}: {} {}", name, generator::name_of(tensor.dtype), text_of(tensor.sizes)));
    if (tensor.strides.size() != 0) line += ", strides " + text_of(tensor.strides);
    if (const auto past = device_address(tensor.data) % kVectorBytes; past != 0)
      line += fmt::format(", {} bytes past a multiple of {}", past, kVectorBytes);
  });
  const auto add_if = [&](bool given, std::string_view name, const auto& value) {
    if (given) lines.push_back(fmt::format("{}: {}", name, value));
  };
  add_if(call.causal != Causal::none, "causal",
         call.causal == Causal::top_left ? "top-left" : "bottom-right");
  add_if(call.window.left >= 0 || call.window.right >= 0, "window",
         std::pair(call.window.left, call.window.right));
  add_if(call.diagonal != 0, "diagonal", call.diagonal);
  add_if(call.out.dtype == DType::f32 && call.q.dtype != DType::f32, "out_dtype", "f32");
  add_if(call.scale.has_value(), "scale", call.scale.value_or(0));
  add_if(call.softcap.has_value(), "softcap", call.softcap.value_or(0));
  add_if(call.masked_score.has_value(), "masked_score", call.masked_score.value_or(0));
  add_if(call.dropout.rate > 0, "dropout", call.dropout.rate);
  add_if(call.tf32, "tf32", true);
  add_if(call.splits > 0, "splits", call.splits);
  add_if(call.batch_invariant, "batch_invariant", true);
  add_if(is_present(call.blocks.mask_block_cnt), "block size",
         std::pair(call.blocks.query_block, call.blocks.key_block));
  add_if(!call.functions.mask.empty(), "mask function", call.functions.mask);
  add_if(!call.functions.score.empty(), "score function", call.functions.score);
  for (const NamedScalar& scalar : call.functions.scalars)
    std::visit([&](auto value) { add_if(true, scalar.name, value); }, scalar.value);
  return lines;
}

generator::Overrides overrides_of(const Attention& call) {
  return {forced_family(call), call.schedule};
}

void require_family(const Attention& call, const generator::Variant& variant, generator::Pass pass,
                    std::string_view forced) {
  if (generator::family_for(variant.for_pass(pass), forced) != nullptr) return;
  refuse("no kernel family serves the {} of this call on {}: {}. The call has:\n  {}",
         pass == generator::Pass::forward ? "forward" : "backward", variant.architecture,
         generator::text_of_reasons(variant.for_pass(pass), forced),
         fmt::join(inputs_of(call), "\n  "));
}

Plan plan_of(const Attention& call, const Shape& shape, Layout layout, const ContextScope& context,
             generator::Pass pass) {
  const Device& on = device(context.ordinal());
  Plan plan(on, variant_of(shape, on.architecture, layout), length_class(shape).bucket,
            overrides_of(call));
  require_family(call, plan.variant, pass, plan.overrides.family);
  return plan;
}

Plan plan_of(const Attention& call, const ContextScope& context, generator::Pass pass) {
  const Shape shape(call);
  return plan_of(call, shape, Matrices(call, shape).layout(), context, pass);
}

std::vector<std::string> reasons_to_refuse(const Attention& call, const ContextScope& context,
                                           generator::Pass pass) {
  const Shape shape(call);
  const generator::Variant variant =
      variant_of(shape, device(context.ordinal()).architecture, Matrices(call, shape).layout())
          .for_pass(pass);
  const std::string_view forced = forced_family(call);
  if (generator::family_for(variant, forced) != nullptr) return {};
  return reasons_to_decline(nearest_family(variant, forced), variant, forced);
}

Explanation explanation_of(const Attention& call, const generator::Variant& variant,
                           const generator::Kernel& kernel, const Image& cubin) {
  const Resources resources = read_compile_log(cubin.compilation.log);
  std::vector<FamilyReasons> families;
  for (const generator::Family* const family : generator::families()) {
    if (is_helper(kernel.variant.pass)) break;
    families.push_back({std::string(family->name),
                        reasons_to_decline(*family, variant, overrides_of(call).family)});
  }
  return {.family = std::string(kernel.family),
          .architecture = generator::name_of(kernel.variant.architecture),
          .schedule = kernel.schedule_text(),
          .threads = kernel.threads,
          .registers = resources.registers,
          .shared_bytes = kernel.shared_bytes,
          .spilled_bytes = resources.spilled_bytes,
          .warnings = resources.warnings,
          .kernel = kernel.entry_point,
          .inputs = inputs_of(call),
          .families = std::move(families),
          .schedule_source = std::string(kernel.schedule_source)};
}

}  // namespace attnjit::runtime
