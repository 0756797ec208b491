#include "generator/select/generate.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>

#include "generator/families/helpers/helpers.hpp"
#include "generator/select/families.hpp"
#include "generator/select/schedule_text.hpp"

namespace attnjit::generator {
namespace {

Choice choose_in_first_family(const Variant& variant, int bucket, const Overrides& overrides) {
  const bool is_free = overrides.family.empty() && overrides.schedule.empty();
  const Family* const family =
      is_free ? fastest_family(variant) : family_for(variant, overrides.family);
  if (family == nullptr) {
    throw std::invalid_argument(fmt::format("no kernel family serves {}: {}",
                                            entry_point_of(variant),
                                            text_of_reasons(variant, overrides.family)));
  }
  const Schedule schedule = with_overrides(family->default_schedule(variant, bucket), *family,
                                           variant.pass, overrides.schedule);
  std::vector<std::string> texts;
  Reasons reasons(texts);
  family->check_schedule(variant, schedule, reasons);
  if (reasons.any()) {
    throw std::invalid_argument(fmt::format("schedule {} does not fit head size {}: it {}",
                                            to_text(schedule, family->fields, variant.pass),
                                            variant.head_size, fmt::join(texts, "; it ")));
  }
  return {*family, schedule};
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): once for each shape class
Choice choose_schedule(const Variant& variant, int bucket, const Overrides& overrides) {
  try {
    return choose_in_first_family(variant, bucket, overrides);
  } catch (const std::invalid_argument& refusal) {
    // A schedule that was written for long calls must go on working when a short one comes,
    // and likewise when a call has any other shape class with a family of its own.
    const Family* const first = overrides.family.empty() ? family_for(variant, "") : nullptr;
    if (first == nullptr || !variant.features.has_any(first->shape_class)) throw;
    Variant general = variant;
    general.features = variant.features - first->shape_class;
    try {
      return choose_schedule(general, bucket, overrides);
    } catch (const std::invalid_argument&) {
      throw std::invalid_argument(refusal);
    }
  }
}

Kernel generate(const Variant& variant, int bucket, const Overrides& overrides) {
  if (is_helper(variant.pass)) return helper_kernel(variant);
  const auto [family, schedule] = choose_schedule(variant, bucket, overrides);
  Variant baked = variant;
  // Calls of any other shape class, or with a hint that the family ignores, then share the kernel.
  baked.features =
      variant.features - (kShapeClasses - family.shape_class) - (kHints - family.supports);
  Kernel kernel = family.kernel_of(baked, schedule);
  kernel.family = family.name;
  kernel.schedule_fields = family.fields;
  return kernel;
}

}  // namespace attnjit::generator
