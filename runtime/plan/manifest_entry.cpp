#include "runtime/plan/manifest_entry.hpp"

namespace attnjit::runtime {
namespace {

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

nlohmann::json manifest_entry(const generator::Variant& variant,
                              const generator::Overrides& overrides, bool backward) {
  using generator::BandKind;
  using generator::Feature;
  std::vector<std::string_view> tensors;
  for (const auto& [has, name] :
       {std::pair(variant.has(Feature::staged_bias) || variant.has(Feature::direct_bias), "bias"),
        {variant.has(Feature::f32_bias), "f32_bias"},
        {variant.has(generator::Feature::boolean_mask), "mask"},
        {variant.has(generator::Feature::key_mask), "key_mask"},
        {variant.has(generator::Feature::alibi), "alibi_slopes"},
        {variant.has(generator::Feature::sinks), "sinks"},
        {variant.has(generator::Feature::ragged) && !variant.has(generator::Feature::paged),
         "kv_lengths"},
        {variant.has(generator::Feature::block_lists) && !variant.has_mask_function(),
         "block_lists"}}) {
    if (has) tensors.emplace_back(name);
  }

  nlohmann::json entry{{"dtype", generator::name_of(variant.dtype)},
                       {"head_size", variant.head_size}};
  const auto add_if = [&](bool has, const char* field, const nlohmann::json& value) {
    if (has) entry[field] = value;
  };
  add_if(variant.value_size != variant.head_size, "value_size", variant.value_size);
  add_if(!tensors.empty(), "with", tensors);
  add_if(variant.band == BandKind::causal, "causal", "top-left");
  add_if(variant.band == BandKind::window, "window", {1023, 0});
  add_if(variant.has(generator::Feature::finite_key_mask), "masked_score", -1'000'000'000);
  add_if(variant.has(generator::Feature::softcap), "softcap", 50);
  add_if(variant.has(generator::Feature::dropout), "dropout", 0.1);
  add_if(variant.has(generator::Feature::tf32), "tf32", true);
  add_if(variant.has(generator::Feature::f32_out), "out_dtype", "f32");
  add_if(variant.has(generator::Feature::paged), "page_size", 16);
  if (variant.has_quantised_keys()) entry["kv_dtype"] = generator::name_of(variant.key_dtype());
  add_if(variant.layout() != generator::Layout::even_heads, "layout",
         kLayoutNames.at(static_cast<std::size_t>(variant.layout())));
  if (variant.functions) add_functions(entry, *variant.functions);
  add_if(!overrides.family.empty(), "family", overrides.family);
  add_if(!overrides.schedule.empty(), "schedule", overrides.schedule);
  add_if(backward, "backward", true);
  return entry;
}

}  // namespace attnjit::runtime
