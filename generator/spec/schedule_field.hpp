// A schedule's fields by name, with the values that a family allows them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "generator/spec/schedule.hpp"

namespace attnjit::generator {

// Which passes have a field.
constexpr bool has_schedule(Pass pass) { return !is_helper(pass); }
constexpr bool has_softmax(Pass pass) { return pass == Pass::forward; }
constexpr bool is_one_gradient(Pass pass) {
  return has_gradient_products(pass) && !is_fused(pass) && pass != Pass::dqbias &&
         !reads_tangents(pass);
}
constexpr bool has_no_tangents(Pass pass) { return has_schedule(pass) && !reads_tangents(pass); }
constexpr bool sums_one_side(Pass pass) { return has_softmax(pass) || is_one_gradient(pass); }

struct ScheduleField {
  std::string_view name;
  int Schedule::*member;
  bool (*belongs_to)(Pass);
  int least;
  int most;
  int step = 1;

  // The rest guide the tuner, and may be null.
  bool (*has_effect)(const Variant&) = nullptr;
  std::vector<int> (*values_near)(int value) = nullptr;
  void (*follow)(Schedule& changed, const Schedule& before) = nullptr;  // sets fields tied to it

  [[nodiscard]] constexpr bool takes(int value) const {
    return value >= least && value <= most && value % step == 0;
  }
};

using ScheduleFields = std::span<const ScheduleField>;

// Every family has these four.
inline constexpr ScheduleField kBlockN{"block_n", &Schedule::block_n, has_schedule, 16, 256, 16};
inline constexpr ScheduleField kStages{"stages", &Schedule::stages, has_schedule, 1, 8};
inline constexpr ScheduleField kConditionalRescale{
    .name = "conditional_rescale",
    .member = &Schedule::conditional_rescale,
    .belongs_to = has_softmax,
    .least = 0,
    .most = 1,
    .has_effect = [](const Variant& variant) { return !variant.has_eight_bit_products(); }};
inline constexpr ScheduleField kPolynomialExp2{
    .name = "polynomial_exp2",
    .member = &Schedule::polynomial_exp2,
    .belongs_to = has_softmax,
    .least = 0,
    .most = 16,
    .values_near = [](int value) {
      return std::vector{value - 2, value + 2, value + 4};
    }};

// "block_m=128,block_n=128,...", with every field that the pass has. For passes but the forward,
// each is preceded by the pass's name, as in "dq.block_m=128".
std::string to_text(const Schedule& schedule, ScheduleFields fields, Pass pass);

bool is_in_range(const Schedule& schedule, ScheduleFields fields, Pass pass);

// Each has one field moved to a value nearby. They need not fit the variant.
std::vector<Schedule> single_changes(const Schedule& schedule, ScheduleFields fields,
                                     const Variant& variant);

}  // namespace attnjit::generator
