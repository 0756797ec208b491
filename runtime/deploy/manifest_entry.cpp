#include "runtime/deploy/manifest_entry.hpp"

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
  using generator::BiasKind;
  using generator::MaskKind;
  std::vector<std::string_view> tensors;
  for (const auto& [has, name] :
       {std::pair(variant.bias == BiasKind::staged || variant.bias == BiasKind::direct, "bias"),
        {variant.bias == BiasKind::direct_f32, "f32_bias"},
        {variant.boolean_mask, "mask"},
        {variant.key_mask, "key_mask"},
        {variant.alibi, "alibi_slopes"},
        {variant.sinks, "sinks"},
        {variant.ragged && !variant.paged, "kv_lengths"},
        {variant.block_lists && !variant.has_mask_function(), "block_lists"}}) {
    if (has) tensors.emplace_back(name);
  }

  nlohmann::json entry{{"dtype", generator::name_of(variant.dtype)},
                       {"head_size", variant.head_size}};
  const auto add_if = [&](bool has, const char* field, const nlohmann::json& value) {
    if (has) entry[field] = value;
  };
  add_if(variant.value_size != variant.head_size, "value_size", variant.value_size);
  add_if(!tensors.empty(), "with", tensors);
  add_if(variant.mask == MaskKind::causal, "causal", "top-left");
  add_if(variant.mask == MaskKind::window, "window", {1023, 0});
  add_if(variant.finite_key_mask, "masked_score", -1'000'000'000);
  add_if(variant.softcap, "softcap", 50);
  add_if(variant.dropout, "dropout", 0.1);
  add_if(variant.tf32, "tf32", true);
  add_if(variant.f32_out, "out_dtype", "f32");
  add_if(variant.paged, "page_size", 16);
  if (variant.quantised) entry["kv_dtype"] = generator::name_of(*variant.quantised);
  add_if(variant.layout != generator::Layout::even_heads, "layout",
         kLayoutNames.at(static_cast<std::size_t>(variant.layout)));
  if (variant.functions) add_functions(entry, *variant.functions);
  add_if(!overrides.family.empty(), "family", overrides.family);
  add_if(!overrides.schedule.empty(), "schedule", overrides.schedule);
  add_if(backward, "backward", true);
  return entry;
}

}  // namespace attnjit::runtime
