#include "generator/spec/variant.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "generator/spec/buckets.hpp"
#include "generator/spec/eight_bit.hpp"
#include "generator/text/spelling.hpp"

namespace attnjit::generator {
namespace {

constexpr std::array<std::string_view, 3> kBandNames{"none", "causal", "window"};

std::vector<std::string_view> names_of(Features features) {
  std::vector<std::string_view> names;
  for (const FeatureRow& row : kFeatures) {
    if (features.has(row.feature)) names.push_back(row.name);
  }
  return names;
}

Feature feature_named(std::string_view name) {
  for (const FeatureRow& row : kFeatures) {
    if (row.name == name && !name.empty()) return row.feature;
  }
  throw std::invalid_argument(fmt::format("unknown feature '{}'", name));
}

// Each type has equally many spellings.
DType spelled_type(std::string_view text, std::span<const DType> types,
                   std::span<const std::string_view> spellings, std::string_view expected) {
  constexpr std::string_view kModule = "torch.";
  std::string name = lower_case(text);
  if (name.starts_with(kModule)) name.erase(0, kModule.size());
  const auto found = std::find(spellings.begin(), spellings.end(), name);
  if (found != spellings.end())
    return types[(found - spellings.begin()) * types.size() / spellings.size()];
  throw std::invalid_argument(fmt::format("expected the type {}, found '{:.80}'{}", expected, text,
                                          suggestion(name, spellings)));
}

}  // namespace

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
    case DType::e4m3:
      return "e4m3";
    case DType::i8:
      return "i8";
    case DType::e5m2:
      return "e5m2";
  }
  return "an unknown type";
}

std::string_view name_of(BandKind band) { return kBandNames.at(static_cast<std::size_t>(band)); }

bool Variant::is_summarised() const {
  // The fused backward holds its keys, and so reads a key mask only once anyway.
  const bool hides_keys =
      has(Feature::key_mask) && !has(Feature::finite_key_mask) && pass != Pass::dqkv;
  return (has(Feature::boolean_mask) || has(Feature::additive_mask) || hides_keys) &&
         !features.has_any({Feature::ragged, Feature::pair_form, Feature::decoding}) &&
         !is_sparse() && !has_bias_tiles(pass);
}

bool Variant::may_split() const {
  const bool has_long_loop =
      pass == Pass::forward ? short_keys == 0
                            : has_gradient_products(pass) && !is_fused(pass) && pass != Pass::dkvq;
  return has_long_loop && !is_wide() && !reads_tangents(pass);
}

Variant Variant::for_pass(Pass wanted) const {
  if (wanted == Pass::row_terms || wanted == Pass::tangent_terms) {
    return {.architecture = architecture,
            .dtype = dtype,
            .value_size = value_size,
            .pass = wanted,
            .features = features & Features{Feature::unaligned, Feature::f32_out}};
  }
  if (wanted == Pass::summarise_mask && has(Feature::additive_mask)) {
    return {.architecture = architecture,
            .dtype = bias_dtype(),
            .pass = wanted,
            .features = {Feature::additive_mask}};
  }
  if (wanted == Pass::write_slabs) {
    return {.architecture = architecture,
            .dtype = has(Feature::e4m3_inputs) ? DType::bf16 : dtype,
            .head_size = head_size,
            .value_size = value_size,
            .pass = wanted,
            .features = features & kEightBits};
  }
  if (wanted == Pass::append_kv) return append_variant(architecture, dtype, key_dtype());
  if (is_helper(wanted)) {
    const bool runs_functions = (wanted == Pass::list_tiles && has_mask_function()) ||
                                wanted == Pass::find_runs || wanted == Pass::build_blocks ||
                                wanted == Pass::evaluate;
    return {.architecture = architecture,
            .pass = wanted,
            .functions = runs_functions ? functions : SharedCode()};
  }
  Variant variant = *this;
  variant.pass = wanted;
  if (wanted != Pass::forward)
    variant.features = features - kFeaturesWith<FeatureTrait::forward_alone>;
  if (variant.has(Feature::eight_bit)) {
    Reasons against;
    check_eight_bit_products(variant, against);
    variant.features.set(Feature::eight_bit, !against.any());
  }
  if (reads_tangents(wanted)) {
    variant.features = variant.features - kShapeClasses;
    variant.features.set(Feature::f32_out, wanted == Pass::jvp && has(Feature::f32_out));
    if (has(Feature::staged_bias)) variant.set_bias(Feature::direct_bias);
  }
  variant.features.set(Feature::exact, false);
  if (has(Feature::e4m3_inputs)) variant.features.set(Feature::paged, false);  // slabs have none
  // These only choose among the passes.
  variant.features = variant.features - Features{Feature::few_heads, Feature::ordered};
  if (has_mask_function()) variant.features.set(Feature::block_lists, false);
  if (variant.has(Feature::decoding) || has_bias_tiles(wanted) || wanted == Pass::dqkv)
    variant.features.set(Feature::additive_mask, false);
  if (is_wide() || (wanted != Pass::forward && !is_fused(wanted))) variant.short_keys = 0;
  if (!has(Feature::decoding) && variant.short_keys == 0)
    variant.features.set(Feature::few_rows, false);
  if (wanted == Pass::dqkv &&
      std::max<std::int64_t>({short_keys, head_size, value_size}) <= kMostTinySize &&
      !features.has_any({Feature::boolean_mask, Feature::few_tiles}))
    variant.features.set(Feature::few_rows, has(Feature::few_rows));
  return variant;
}

std::string entry_point_of(const Variant& variant) {
  std::string name = fmt::format("attnjit_{}", name_of(variant.pass));
  if (is_helper(variant.pass)) return name;
  name += fmt::format("_{}_d{}", name_of(variant.dtype), variant.head_size);
  if (variant.value_size != variant.head_size) name += fmt::format("v{}", variant.value_size);
  if (variant.short_keys > 0) name += fmt::format("_keys{}", variant.short_keys);
  if (variant.band != BandKind::none) name += fmt::format("_{}", name_of(variant.band));
  for (const std::string_view feature : names_of(variant.features))
    name += fmt::format("_{}", feature);
  if (variant.has_mask_function()) name += "_mask_function";
  if (variant.has_score_function()) name += "_score_function";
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
  constexpr std::array<std::string_view, 12> kSpellings{"f16",  "fp16",  "float16",  "half",    //
                                                        "bf16", "bfp16", "bfloat16", "bfloat",  //
                                                        "f32",  "fp32",  "float32",  "float"};
  return spelled_type(text, std::array{DType::f16, DType::bf16, DType::f32}, kSpellings,
                      "f16, bf16 or f32");
}

DType parse_quantised_dtype(std::string_view text) {
  constexpr std::array<std::string_view, 12> kSpellings{
      "e4m3", "fp8",  "fp8_e4m3", "float8_e4m3fn",  //
      "e5m2", "bf8",  "fp8_e5m2", "float8_e5m2",    //
      "i8",   "int8", "s8",       "qint8"};
  return spelled_type(text, std::array{DType::e4m3, DType::e5m2, DType::i8}, kSpellings,
                      "e4m3, e5m2 or i8");
}

DType parse_out_dtype(std::string_view text) {
  constexpr std::array<std::string_view, 4> kSpellings{"f32", "fp32", "float32", "float"};
  return spelled_type(text, std::array{DType::f32}, kSpellings,
                      "f32 for the output, which otherwise has the inputs' type");
}

void to_json(nlohmann::json& json, const Variant& variant) {
  json = {{"architecture", name_of(variant.architecture)},
          {"dtype", name_of(variant.dtype)},
          {"head_size", variant.head_size},
          {"value_size", variant.value_size},
          {"short_keys", variant.short_keys},
          {"mask", name_of(variant.band)},
          {"pass", name_of(variant.pass)},
          {"features", names_of(variant.features)}};
  if (variant.functions) json["functions"] = variant.functions;
}

void from_json(const nlohmann::json& json, Variant& variant) {
  const auto text = [&](const char* name) { return json.at(name).get<std::string>(); };
  const auto size = [&](const char* name) {
    const nlohmann::json& value = json.at(name);
    if (!value.is_number_integer() || value < 0 || value > 1 << 30)
      throw std::invalid_argument(fmt::format("expected {} to be a size", name));
    return value.get<int>();
  };
  const auto* const band = std::find(kBandNames.begin(), kBandNames.end(), text("mask"));
  if (band == kBandNames.end())
    throw std::invalid_argument(fmt::format("unknown mask '{}'", text("mask")));
  variant = {.architecture = parse_architecture(text("architecture")),
             .dtype = parse_dtype(text("dtype")),
             .head_size = size("head_size"),
             .value_size = size("value_size"),
             .band = static_cast<BandKind>(band - kBandNames.begin()),
             .pass = parse_pass(text("pass")),
             .short_keys = size("short_keys")};
  if (json.contains("functions")) variant.functions = json["functions"];
  for (const std::string& name : json.at("features").get<std::vector<std::string>>())
    variant.features.set(feature_named(name));
}

}  // namespace attnjit::generator
