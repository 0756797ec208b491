#include "generator/kernel.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>

#include "generator/helpers.hpp"
#include "generator/hopper.hpp"
#include "generator/schedule_table.hpp"

namespace attnjit::generator {

void require_family(const Variant& variant) {
  if (const auto reasons = hopper::reasons_to_decline(variant); !reasons.empty()) {
    throw std::invalid_argument(fmt::format("no kernel serves this call: the {} family {}",
                                            hopper::kFamily, fmt::join(reasons, "; it ")));
  }
}

Kernel generate(const Variant& variant, int bucket, const Overrides& overrides) {
  if (!overrides.family.empty() && overrides.family != hopper::kFamily) {
    throw std::invalid_argument(fmt::format("unknown kernel family '{}'; the only one is {}",
                                            overrides.family, hopper::kFamily));
  }
  if (is_helper(variant.pass)) return helper_kernel(variant);
  require_family(variant);
  const Schedule schedule =
      with_overrides(shipped_schedule(variant, bucket), variant.pass, overrides.schedule);
  if (const auto reasons = hopper::reasons_to_decline(variant, schedule); !reasons.empty()) {
    throw std::invalid_argument(fmt::format("schedule {} does not fit head size {}: it {}",
                                            to_text(schedule, variant.pass), variant.head_size,
                                            fmt::join(reasons, "; it ")));
  }
  return hopper::kernel_of(variant, schedule);
}

}  // namespace attnjit::generator
