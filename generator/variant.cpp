#include "generator/variant.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace attnjit::generator {
namespace {

std::vector<std::string_view> features_of(const Variant& variant) {
  std::vector<std::string_view> names;
  for (const auto& [name, present] : {std::pair("ragged", variant.ragged),
                                      {"staged_bias", variant.bias == BiasKind::staged},
                                      {"direct_bias", variant.bias == BiasKind::direct},
                                      {"f32_bias", variant.bias == BiasKind::direct_f32},
                                      {"boolean_mask", variant.boolean_mask},
                                      {"key_mask", variant.key_mask},
                                      {"softcap", variant.softcap},
                                      {"alibi", variant.alibi},
                                      {"sinks", variant.sinks},
                                      {"dropout", variant.dropout},
                                      {"unaligned", !variant.aligned},
                                      {"tf32", variant.tf32}}) {
    if (present) names.emplace_back(name);
  }
  return names;
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  std::transform(result.begin(), result.end(), result.begin(),
                 [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return result;
}

std::string name_of(Architecture architecture) {
  return fmt::format("sm_{}{}", architecture.capability, architecture == kHopper ? "a" : "");
}

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::f16:
      return "f16";
    case DType::bf16:
      return "bf16";
    case DType::f32:
      return "f32";
    case DType::boolean:
      return "bool";
    case DType::i32:
      return "i32";
    case DType::i64:
      return "i64";
  }
  return "an unknown type";
}

std::string_view name_of(MaskKind mask) {
  return std::array{"none", "causal", "window"}.at(static_cast<std::size_t>(mask));
}

Variant Variant::for_pass(Pass wanted) const {
  if (wanted == Pass::row_terms) {
    return {.architecture = architecture,
            .dtype = dtype,
            .value_size = value_size,
            .pass = wanted,
            .aligned = aligned};
  }
  if (is_helper(wanted)) return {.architecture = architecture, .pass = wanted};
  Variant variant = *this;
  variant.pass = wanted;
  variant.sinks = sinks && wanted == Pass::forward;
  if (is_wide() || (wanted != Pass::forward && wanted != Pass::dqkv)) variant.short_keys = 0;
  return variant;
}

std::string entry_point_of(const Variant& variant) {
  std::string name = fmt::format("attnjit_{}", name_of(variant.pass));
  if (is_helper(variant.pass)) return name;
  name += fmt::format("_{}_d{}", name_of(variant.dtype), variant.head_size);
  if (variant.value_size != variant.head_size) name += fmt::format("v{}", variant.value_size);
  if (variant.short_keys > 0) name += fmt::format("_keys{}", variant.short_keys);
  if (variant.mask != MaskKind::none) name += fmt::format("_{}", name_of(variant.mask));
  for (const std::string_view feature : features_of(variant)) name += fmt::format("_{}", feature);
  return name;
}

Architecture parse_architecture(std::string_view text) {
  const std::string lower = lower_case(text);
  std::string_view digits = lower;
  if (digits.starts_with("sm_")) digits.remove_prefix(3);
  if (digits.ends_with('a')) digits.remove_suffix(1);
  Architecture architecture;
  const char* const end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, architecture.capability).ptr != end ||
      architecture.capability < 10) {
    throw std::invalid_argument(
        fmt::format("expected an architecture such as sm_90a, found '{}'", text));
  }
  return architecture;
}

DType parse_dtype(std::string_view text) {
  const std::string name = lower_case(text);
  if (name == "f16" || name == "fp16" || name == "float16" || name == "half") return DType::f16;
  if (name == "bf16" || name == "bfloat16") return DType::bf16;
  if (name == "f32" || name == "fp32" || name == "float32" || name == "float") return DType::f32;
  throw std::invalid_argument(fmt::format("expected the type f16, bf16 or f32, found '{}'", text));
}

void to_json(nlohmann::json& json, const Variant& variant) {
  json = {{"architecture", name_of(variant.architecture)},
          {"dtype", name_of(variant.dtype)},
          {"head_size", variant.head_size},
          {"value_size", variant.value_size},
          {"short_keys", variant.short_keys},
          {"mask", name_of(variant.mask)},
          {"pass", name_of(variant.pass)},
          {"features", features_of(variant)}};
}

}  // namespace attnjit::generator
