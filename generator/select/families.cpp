#include "generator/select/families.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <tuple>

#include "generator/select/family_list.hpp"
#include "generator/select/schedule_text.hpp"
#include "generator/text/spelling.hpp"

namespace attnjit::generator {

#define ATTNJIT_DECLARE(name)  \
  namespace name {             \
  extern const Family kFamily; \
  }
ATTNJIT_FOR_EACH_FAMILY(ATTNJIT_DECLARE)
#undef ATTNJIT_DECLARE

namespace {

#define ATTNJIT_ADDRESS(name) &name::kFamily,
constexpr std::array kFamilies{ATTNJIT_FOR_EACH_FAMILY(ATTNJIT_ADDRESS)};
#undef ATTNJIT_ADDRESS

const Family* find_family(std::string_view name) {
  for (const Family* const family : kFamilies) {
    if (family->name == name) return family;
  }
  return nullptr;
}

// Forcing holds for neither dtensor, which few families have, nor the derivatives of a family with
// none. Null leaves the choice free.
const Family* forced_for(Pass pass, std::string_view forced) {
  if (forced.empty()) return nullptr;
  const Family& family = family_named(forced);
  const bool is_free =
      pass == Pass::dtensor ||
      (is_gradient(pass) && !family.passes.has(reads_tangents(pass) ? pass : Pass::dq));
  return is_free ? nullptr : &family;
}

void check_features(const Family& family, const Variant& variant, Reasons& reasons) {
  const Features asked = variant.all_features() - kShapeClasses - kHints;
  const Features forward_only =
      is_gradient(variant.pass) ? asked & kFeaturesWith<FeatureTrait::no_backward> : Features();
  const Features missing = asked - family.supports - forward_only;
  if (missing.empty() && forward_only.empty()) return;
  for (const FeatureRow& row : kFeatures) {
    reasons.add_if(forward_only.has(row.feature), "has no {} for {}", stage_of(variant.pass),
                   row.words);
    reasons.add_if(missing.has(row.feature), "does not support {}", row.words);
  }
}

bool declines(const Family& family, const Variant& variant, std::string_view forced,
              Reasons reasons) {
  const Family* const only = forced_for(variant.pass, forced);
  reasons.add_if(only != nullptr && only != &family, "is passed over, since {} is forced", forced);
  reasons.add_if(!family.passes.has(variant.pass), "has no {} pass", name_of(variant.pass));
  reasons.add_if(
      variant.pass == Pass::dkv && !variant.fits_dk_and_dv() && family.joins_wide_sums == nullptr,
      "cannot hold dK and dV together at these sizes");
  reasons.add_if(reads_tangents(variant.pass) && variant.has_score_function(),
                 "has no {} for a score function", stage_of(variant.pass));
  if (!reasons.is_settled()) family.check_variant(variant, reasons);
  if (!reasons.is_settled()) check_features(family, variant, reasons);
  return reasons.any();
}

// A fused kernel streams the output through shared memory, in the inputs' type. Only the call's
// variant tells that type, and a family sees that of the pass.
bool may_fuse(const Variant& of_call) {
  return of_call.short_keys > 0 && !of_call.has(Feature::f32_out);
}

}  // namespace

std::span<const Family* const> families() { return kFamilies; }

std::vector<std::string_view> family_names() {
  std::vector<std::string_view> names;
  names.reserve(kFamilies.size());
  for (const Family* const family : kFamilies) names.push_back(family->name);
  return names;
}

const Family& family_named(std::string_view name) {
  if (const Family* const family = find_family(name)) return *family;
  const std::vector<std::string_view> names = family_names();
  throw std::invalid_argument(fmt::format("unknown kernel family '{}'{}; the families are {}", name,
                                          suggestion(name, names), fmt::join(names, ", ")));
}

const Family& decoding_family() {
  return **std::find_if(kFamilies.begin(), kFamilies.end(), [](const Family* family) {
    return family->shape_class.has(Feature::decoding);
  });
}

bool is_for_decoding(std::string_view name) {
  const Family* const family = find_family(name);
  return family != nullptr && family->shape_class.has(Feature::decoding);
}

bool can_serve(const Family& family, const Variant& variant, std::string_view forced) {
  return !declines(family, variant, forced, {});
}

const Family* family_for(const Variant& variant, std::string_view forced) {
  for (const Family* const family : kFamilies) {
    if (can_serve(*family, variant, forced)) return family;
  }
  return nullptr;
}

const Family* fastest_family(const Variant& variant) {
  for (const Family* const family : kFamilies) {
    if (can_serve(*family, variant) && !(family->yields != nullptr && family->yields(variant)))
      return family;
  }
  return nullptr;
}

std::vector<std::string> reasons_to_decline(const Family& family, const Variant& variant,
                                            std::string_view forced) {
  std::vector<std::string> texts;
  declines(family, variant, forced, Reasons(texts));
  return texts;
}

const Family& nearest_family(const Variant& variant, std::string_view forced) {
  if (const Family* const only = forced_for(variant.pass, forced)) return *only;
  // One that lacks the pass is furthest. Of equals, one that is written for the call's shape comes
  // nearer, and else the later one, which is the more general.
  const auto distance = [&](const Family* family) {
    return std::tuple(!family->passes.has(variant.pass),
                      reasons_to_decline(*family, variant, forced).size(),
                      !variant.features.has_any(family->shape_class));
  };
  return **std::min_element(
      kFamilies.rbegin(), kFamilies.rend(),
      [&](const Family* a, const Family* b) { return distance(a) < distance(b); });
}

std::string text_of_reasons(const Variant& variant, std::string_view forced) {
  const Family& nearest = nearest_family(variant, forced);
  return fmt::format("the {} family, which {}, {}", nearest.name,
                     nearest.name == forced ? "is forced" : "comes nearest",
                     fmt::join(reasons_to_decline(nearest, variant, forced), "; it "));
}

bool fuses_backward(const Variant& variant, const Overrides& overrides) {
  if (!may_fuse(variant)) return false;
  // Whoever gives a schedule for a pass means to run it.
  for (const Pass pass : {Pass::dq, Pass::dkv, Pass::dk, Pass::dv, Pass::dkvq}) {
    if (names_pass(overrides.schedule, pass)) return false;
  }
  // It would also read a shared bias once for each batch entry.
  const Family* const fusing = family_for(variant.for_pass(Pass::dqkv), overrides.family);
  if (fusing == nullptr || fuses_bias_gradient(variant, overrides.family)) return false;
  if (names_pass(overrides.schedule, Pass::dqkv)) return true;
  // Unless both sides are short, a faster family's separate passes take less time.
  return !variant.has(Feature::few_heads) &&
         (variant.has(Feature::few_rows) ||
          fusing == family_for(variant.for_pass(Pass::dq), overrides.family));
}

bool orders_backward(const Variant& variant, const Overrides& overrides) {
  const auto names = [&](Pass pass) { return names_pass(overrides.schedule, pass); };
  return variant.has(Feature::ordered) &&
         (names(Pass::dkvq) || !(names(Pass::dq) || names(Pass::dkv))) &&
         family_for(variant.for_pass(Pass::dkvq), overrides.family) != nullptr;
}

bool joins_dk_and_dv(const Variant& variant, const Overrides& overrides) {
  if (variant.fits_dk_and_dv()) return true;
  if (names_pass(overrides.schedule, Pass::dk) || names_pass(overrides.schedule, Pass::dv))
    return false;
  const Variant joined = variant.for_pass(Pass::dkv);
  const Family* const family = family_for(joined, overrides.family);
  return family != nullptr && family == family_for(variant.for_pass(Pass::dk), overrides.family) &&
         (names_pass(overrides.schedule, Pass::dkv) || family->joins_wide_sums(joined));
}

bool fuses_pair_backward(const Variant& variant, const Overrides& overrides) {
  for (const Pass pass : {Pass::dq, Pass::dkv, Pass::dbias, Pass::dqbias}) {
    if (names_pass(overrides.schedule, pass)) return false;
  }
  // With few heads, the separate kernels run side by side.
  return may_fuse(variant) &&
         (!variant.has(Feature::few_heads) || names_pass(overrides.schedule, Pass::dqkvbias)) &&
         family_for(variant.for_pass(Pass::dqkvbias), overrides.family) != nullptr;
}

bool fuses_bias_gradient(const Variant& variant, std::string_view forced) {
  return variant.has_bias() && family_for(variant.for_pass(Pass::dqbias), forced) != nullptr;
}

}  // namespace attnjit::generator
