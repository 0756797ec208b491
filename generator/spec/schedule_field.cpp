#include "generator/spec/schedule_field.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace attnjit::generator {
namespace {

std::vector<int> values_to_try(const ScheduleField& field, int value) {
  if (field.values_near != nullptr) return field.values_near(value);
  if (field.most <= 2) return {0, 1, 2};
  return {value - field.step, value + field.step, value / 2, value * 2};
}

}  // namespace

std::string to_text(const Schedule& schedule, ScheduleFields fields, Pass pass) {
  const std::string prefix = pass == Pass::forward ? "" : fmt::format("{}.", name_of(pass));
  std::string text;
  for (const ScheduleField& field : fields) {
    if (!field.belongs_to(pass)) continue;
    text += fmt::format("{}{}{}={}", text.empty() ? "" : ",", prefix, field.name,
                        schedule.*field.member);
  }
  return text;
}

bool is_in_range(const Schedule& schedule, ScheduleFields fields, Pass pass) {
  return std::all_of(fields.begin(), fields.end(), [&](const ScheduleField& field) {
    return !field.belongs_to(pass) || field.takes(schedule.*field.member);
  });
}

std::vector<Schedule> single_changes(const Schedule& schedule, ScheduleFields fields,
                                     const Variant& variant) {
  std::vector<Schedule> changed;
  for (const ScheduleField& field : fields) {
    if (!field.belongs_to(variant.pass)) continue;
    if (field.has_effect != nullptr && !field.has_effect(variant)) continue;
    for (const int value : values_to_try(field, schedule.*field.member)) {
      if (!field.takes(value) || value == schedule.*field.member) continue;
      Schedule& near = changed.emplace_back(schedule);
      near.*field.member = value;
      if (field.follow != nullptr) field.follow(near, schedule);
    }
  }
  return changed;
}

}  // namespace attnjit::generator
