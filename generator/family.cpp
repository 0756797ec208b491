#include "generator/family.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "generator/hopper.hpp"
#include "generator/portable.hpp"

namespace attnjit::generator {
namespace {

constexpr std::array kFamilies{
    Family{hopper::kFamily, hopper::judge_variant, hopper::shipped_schedule, hopper::judge_schedule,
           hopper::kernel_of},
    Family{portable::kFamily, portable::judge_variant, portable::shipped_schedule,
           portable::judge_schedule, portable::kernel_of},
};

void require_known(std::string_view forced) {
  const auto is_forced = [&](const Family& family) { return family.name == forced; };
  if (forced.empty() || std::any_of(kFamilies.begin(), kFamilies.end(), is_forced)) return;
  std::vector<std::string_view> names;
  names.reserve(kFamilies.size());
  for (const Family& family : kFamilies) names.push_back(family.name);
  throw std::invalid_argument(fmt::format("unknown kernel family '{}'; the families are {}", forced,
                                          fmt::join(names, ", ")));
}

bool declines(const Family& family, const Variant& variant, std::string_view forced,
              Reasons reasons) {
  reasons.add_if(!forced.empty() && forced != family.name, "is passed over, since {} is forced",
                 forced);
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
  if (variant.short_keys == 0) return false;
  // Whoever gives a schedule for a pass means to run it.
  for (const Pass pass : {Pass::dq, Pass::dkv, Pass::dk, Pass::dv}) {
    if (names_pass(overrides.schedule, pass)) return false;
  }
  return family_for(variant.for_pass(Pass::dqkv), overrides.family) != nullptr;
}

}  // namespace attnjit::generator
