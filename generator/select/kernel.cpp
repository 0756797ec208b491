#include "generator/select/kernel.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>

#include "generator/families/decode/family.hpp"
#include "generator/families/helpers/helpers.hpp"
#include "generator/families/pair/family.hpp"
#include "generator/select/families.hpp"

namespace attnjit::generator {
namespace {

Choice choose_in_first_family(const Variant& variant, int bucket, const Overrides& overrides) {
  const Family* const family = family_for(variant, overrides.family);
  if (family == nullptr) {
    throw std::invalid_argument(fmt::format("no kernel family serves {}.{}",
                                            entry_point_of(variant),
                                            text_of_reasons(variant, overrides.family)));
  }
  const Schedule schedule = with_overrides(family->default_schedule(variant, bucket), family->name,
                                           variant.pass, overrides.schedule);
  std::vector<std::string> texts;
  Reasons reasons(texts);
  family->judge_schedule(variant, schedule, reasons);
  if (reasons.any()) {
    throw std::invalid_argument(fmt::format("schedule {} does not fit head size {}: it {}",
                                            to_text(schedule, family->name, variant.pass),
                                            variant.head_size, fmt::join(texts, "; it ")));
  }
  return {*family, schedule};
}

}  // namespace

Choice choose_schedule(const Variant& variant, int bucket, const Overrides& overrides) {
  try {
    return choose_in_first_family(variant, bucket, overrides);
  } catch (const std::invalid_argument& refusal) {
    // A schedule that was written for long calls must go on working when a short one comes.
    if (!overrides.family.empty() || !is_served_by(decode::kFamily, variant, "")) throw;
    Variant undecoded = variant;
    undecoded.decoding = false;
    try {
      return choose_in_first_family(undecoded, bucket, overrides);
    } catch (const std::invalid_argument&) {
      throw std::invalid_argument(refusal);
    }
  }
}

Kernel generate(const Variant& variant, int bucket, const Overrides& overrides) {
  if (is_helper(variant.pass)) return helper_kernel(variant);
  const auto [family, schedule] = choose_schedule(variant, bucket, overrides);
  Variant baked = variant;
  // Other families share kernels between the forms.
  baked.pair_form = family.name == pair::kFamily;
  baked.decoding = family.name == decode::kFamily;
  baked.few_rows = false;
  return family.kernel_of(baked, schedule);
}

std::string Kernel::schedule_text() const { return to_text(schedule, family, variant.pass); }

}  // namespace attnjit::generator
