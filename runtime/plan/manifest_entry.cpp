#include "runtime/plan/manifest_entry.hpp"

#include "runtime/call/options.hpp"

namespace attnjit::runtime {
namespace {

using generator::Feature;

void add_samples(nlohmann::json& entry, const generator::Variant& variant) {
  const Attention call;
  for_each_option(call, [&](const auto& option, const auto& /*value*/) {
    // A kind of band has the name of the option that gives it.
    if (variant.features.has_any(option.feature) || option.name == name_of(variant.band))
      entry[std::string(option.name)] = nlohmann::json::parse(option.sample);
  });
}

// Any other batch with lengths that reads a cache has one of these classes, or quantised keys.
bool is_unpacked_invariant(const generator::Variant& variant) {
  const generator::Features& features = variant.features;
  return features.has(Feature::ragged) && features.has_any({Feature::paged, Feature::decoding}) &&
         !features.has_any({Feature::serving, Feature::few_rows}) &&
         !variant.has_quantised_keys() && !features.has(Feature::e4m3_inputs);
}

void add_functions(nlohmann::json& entry, const generator::FunctionCode& code) {
  if (!code.mask.empty()) entry["mask"] = code.mask;
  if (!code.score.empty()) entry["score"] = code.score;
  for (const auto& [name, dtype, rank] : code.tensors)
    entry["tensors"][name] = {{"dtype", generator::name_of(dtype)},
                              {"shape", std::vector(rank, 1)}};
  for (const auto& [name, is_float] : code.scalars)
    entry["scalars"][name] = is_float ? nlohmann::json(0.5) : nlohmann::json(1);
}

}  // namespace

nlohmann::json entry_without_values(const generator::Variant& variant,
                                    const generator::Overrides& overrides, generator::Stage stage) {
  std::vector<std::string_view> tensors;
  for (const auto& [has, name] :
       {std::pair(variant.has(Feature::staged_bias) || variant.has(Feature::direct_bias), "bias"),
        {variant.has(Feature::f32_bias), "f32_bias"},
        {variant.has(Feature::boolean_mask), "mask"},
        {variant.has(Feature::key_mask), "key_mask"},
        {variant.has(Feature::alibi), "alibi_slopes"},
        {variant.has(Feature::sinks), "sinks"},
        {variant.has(Feature::ragged) && !variant.has(Feature::paged), "kv_lengths"},
        {variant.has(Feature::key_indices), "key_indices"},
        {variant.features.has_any({Feature::token_scales, Feature::block_scales}), "token_scales"},
        {variant.has(Feature::block_lists) && !variant.has_mask_function(), "block_lists"}}) {
    if (has) tensors.emplace_back(name);
  }

  nlohmann::json entry{{"dtype", generator::name_of(variant.dtype)},
                       {"head_size", variant.head_size}};
  const auto add_if = [&](bool has, const char* field, const nlohmann::json& value) {
    if (has) entry[field] = value;
  };
  add_if(variant.value_size != variant.head_size, "value_size", variant.value_size);
  add_if(variant.has(Feature::values_in_keys), "latent", true);
  add_if(!tensors.empty(), "with", tensors);
  add_if(variant.has(Feature::e4m3_inputs), "q_dtype", "e4m3");
  if (variant.has_quantised_keys()) entry["kv_dtype"] = generator::name_of(variant.key_dtype());
  add_if(variant.layout() != generator::Layout::even_heads, "layout",
         kLayoutNames.at(static_cast<std::size_t>(variant.layout())));
  add_if(!overrides.family.empty(), "family", overrides.family);
  add_if(!overrides.schedule.empty(), "schedule", overrides.schedule);
  if (stage != generator::Stage::forward) entry[std::string(name_of(stage))] = true;
  return entry;
}

nlohmann::json manifest_entry(const generator::Variant& variant,
                              const generator::Overrides& overrides, generator::Stage stage) {
  nlohmann::json entry = entry_without_values(variant, overrides, stage);
  if (variant.pass == generator::Pass::append_kv) {
    entry.erase("head_size");
    entry["operation"] = name_of(variant.pass);
  }
  add_samples(entry, variant);
  if (variant.has(Feature::paged)) entry["page_size"] = 16;
  if (is_unpacked_invariant(variant)) entry["batch_invariant"] = true;
  if (variant.functions) add_functions(entry, *variant.functions);
  return entry;
}

}  // namespace attnjit::runtime
