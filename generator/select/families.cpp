#include "generator/select/families.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "generator/families/decode/family.hpp"
#include "generator/families/hopper/family.hpp"
#include "generator/families/pair/family.hpp"
#include "generator/families/portable/family.hpp"
#include "generator/text/spelling.hpp"

namespace attnjit::generator {
namespace {

constexpr std::array kFamilies{
    Family{pair::kFamily, pair::judge_variant, pair::default_schedule, pair::judge_schedule,
           pair::kernel_of},
    Family{decode::kFamily, decode::judge_variant, decode::default_schedule, decode::judge_schedule,
           decode::kernel_of},
    Family{hopper::kFamily, hopper::judge_variant, hopper::default_schedule, hopper::judge_schedule,
           hopper::kernel_of},
    Family{portable::kFamily, portable::judge_variant, portable::default_schedule,
           portable::judge_schedule, portable::kernel_of},
};

void require_known(std::string_view forced) {
  const auto is_forced = [&](const Family& family) { return family.name == forced; };
  if (forced.empty() || std::any_of(kFamilies.begin(), kFamilies.end(), is_forced)) return;
  std::vector<std::string_view> names;
  names.reserve(kFamilies.size());
  for (const Family& family : kFamilies) names.push_back(family.name);
  throw std::invalid_argument(fmt::format("unknown kernel family '{}'{}; the families are {}",
                                          forced, suggestion(forced, names),
                                          fmt::join(names, ", ")));
}

bool declines(const Family& family, const Variant& variant, std::string_view forced,
              Reasons reasons) {
  // Only one family has dtensor, and one has no backward.
  if (variant.pass == Pass::dtensor || (forced == decode::kFamily && is_gradient(variant.pass)))
    forced = "";
  reasons.add_if(!forced.empty() && forced != family.name, "is passed over, since {} is forced",
                 forced);
  reasons.add_if(variant.quantised && family.name != decode::kFamily,
                 "takes no quantised keys and values");
  reasons.add_if(variant.paged && is_gradient(variant.pass), "has no backward for pages");
  family.judge_variant(variant, reasons);
  return reasons.any();
}

}  // namespace

std::span<const Family> families() { return kFamilies; }

const Family* family_for(const Variant& variant, std::string_view forced) {
  require_known(forced);
  for (const Family& family : kFamilies) {
    if (!declines(family, variant, forced, {})) return &family;
  }
  return nullptr;
}

bool is_served_by(std::string_view name, const Variant& variant, std::string_view forced) {
  const Family* const family = family_for(variant, forced);
  return family != nullptr && family->name == name;
}

std::vector<std::string> reasons_to_decline(const Family& family, const Variant& variant,
                                            std::string_view forced) {
  std::vector<std::string> texts;
  declines(family, variant, forced, Reasons(texts));
  return texts;
}

std::string text_of_reasons(const Variant& variant, std::string_view forced) {
  std::string text;
  for (const Family& family : kFamilies) {
    text += fmt::format("\nThe {} family:\n  {}", family.name,
                        fmt::join(reasons_to_decline(family, variant, forced), "\n  "));
  }
  return text;
}

bool fuses_backward(const Variant& variant, const Overrides& overrides) {
  // A fused kernel streams the output through shared memory, in the inputs' type.
  if (variant.short_keys == 0 || variant.f32_out) return false;
  // Whoever gives a schedule for a pass means to run it.
  for (const Pass pass : {Pass::dq, Pass::dkv, Pass::dk, Pass::dv}) {
    if (names_pass(overrides.schedule, pass)) return false;
  }
  // A fused kernel would read the bias once for each batch entry.
  if (variant.pair_form && variant.bias != BiasKind::none &&
      is_served_by(pair::kFamily, variant.for_pass(Pass::dq), overrides.family)) {
    return false;
  }
  return family_for(variant.for_pass(Pass::dqkv), overrides.family) != nullptr;
}

}  // namespace attnjit::generator
