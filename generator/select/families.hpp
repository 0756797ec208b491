// The kernel families, and which of them gets a pass of a call.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "generator/select/kernel.hpp"
#include "generator/spec/reasons.hpp"

namespace attnjit::generator {

struct Family {
  std::string_view name;
  void (*judge_variant)(const Variant&, Reasons&);
  // The rest are for a variant that it accepts.
  Schedule (*default_schedule)(const Variant&, int bucket);
  void (*judge_schedule)(const Variant&, const Schedule&, Reasons&);
  Kernel (*kernel_of)(const Variant&, const Schedule&);
};

// In order of priority.
std::span<const Family> families();

// The first that has no reason to decline, or null. `forced` names the only one that may serve,
// unless it is empty. Throws std::invalid_argument for an unknown name.
const Family* family_for(const Variant& variant, std::string_view forced);

bool is_served_by(std::string_view name, const Variant& variant, std::string_view forced);

std::vector<std::string> reasons_to_decline(const Family& family, const Variant& variant,
                                            std::string_view forced);

// Lists each family with its reasons, on lines of their own.
std::string text_of_reasons(const Variant& variant, std::string_view forced);

// Whether one kernel, dqkv, takes the place of dq and dkv.
bool fuses_backward(const Variant& variant, const Overrides& overrides);

}  // namespace attnjit::generator
