#include "runtime/plan/dispatch.hpp"

#include <fmt/ranges.h>

#include <utility>

#include "generator/select/families.hpp"
#include "generator/spec/eight_bit.hpp"
#include "runtime/call/options.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/cuda/compile_log.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

template <class Row, class Value>
std::string input_line(const Row& option, const Value& value) {
  return fmt::format("{}: {}", option.name, value);
}

std::string input_line(const RealOption& option, const std::optional<float>& value) {
  return input_line(option, *value);
}

std::string input_line(const PairOption& option, const PairValue<const std::int64_t>& pair) {
  return input_line(option, std::pair(pair.first, pair.second));
}

template <class Enum>
std::string input_line(const ChoiceOption& option, const Enum& value) {
  return fmt::format("{}: {}", option.name, word_of(option, value));
}

std::string input_line(const OutDtypeOption& option, const Attention& call) {
  return input_line(option, generator::name_of(call.out.dtype));
}

// A tensor is called "mask" too.
std::string input_line(const CodeOption& option, const std::string& code) {
  return fmt::format("{} function: {}", option.name, code);
}

std::vector<std::string> reasons_for_16_bits(const Attention& call,
                                             const generator::Variant& variant) {
  std::vector<std::string> texts;
  if (call.eight_bit && variant.pass == generator::Pass::forward &&
      !variant.has_eight_bit_products()) {
    generator::Reasons reasons(texts);
    check_eight_bit_products(variant_of(Shape(call), variant.architecture, variant.layout()),
                             reasons);
  }
  for (std::string& text : texts) text.insert(0, "eight_bit has no effect, since it ");
  return texts;
}

}  // namespace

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
  for_each_option(std::as_const(call), [&](const auto& option, const auto& value) {
    if (is_set(value)) lines.push_back(input_line(option, value));
  });
  for (const NamedScalar& scalar : call.functions.scalars)
    std::visit([&](auto value) { lines.push_back(input_line(scalar, value)); }, scalar.value);
  return lines;
}

generator::Overrides overrides_of(const Attention& call) {
  return {forced_family(call), call.schedule};
}

void require_family(const Attention& call, const generator::Variant& variant, generator::Pass pass,
                    std::string_view forced) {
  if (generator::family_for(variant.for_pass(pass), forced) != nullptr) return;
  refuse("no kernel family serves the {} of this call on {}: {}. The call has:\n  {}",
         stage_of(pass), variant.architecture,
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
  Resources resources = read_compile_log(cubin.compilation.log);
  for (const std::string& text : reasons_for_16_bits(call, variant))
    resources.warnings.push_back(text);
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
