#include "generator/select/schedule_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <vector>

#include "generator/select/families.hpp"

namespace attnjit::generator {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// Without a family, it takes the widest range that any has.
const ScheduleField& field_named(std::string_view name, const Family* family, Pass pass) {
  const auto width = [](const ScheduleField& field) {
    return (field.most - field.least) / field.step;
  };
  const ScheduleField* found = nullptr;
  std::vector<std::string_view> names;
  for (const Family* const each :
       family != nullptr ? std::span<const Family* const>(&family, 1) : families()) {
    for (const ScheduleField& field : each->fields) {
      if (!field.belongs_to(pass)) continue;
      if (field.name == name && (found == nullptr || width(field) > width(*found))) found = &field;
      if (std::count(names.begin(), names.end(), field.name) == 0) names.push_back(field.name);
    }
  }
  if (found != nullptr) return *found;
  throw std::invalid_argument(
      fmt::format("schedule: unknown field '{}'; the {} pass{} has {}", name, name_of(pass),
                  family == nullptr ? "" : fmt::format(" of the {} family", family->name),
                  names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
}

// Calls action(pass, field's name, value's text).
template <class Action>
void for_each_assignment(std::string_view text, Action action) {
  while (!text.empty()) {
    const std::string_view assignment = text.substr(0, text.find(','));
    text.remove_prefix(std::min(assignment.size() + 1, text.size()));
    if (trimmed(assignment).empty()) continue;
    const auto equals = assignment.find('=');
    if (equals == std::string_view::npos) {
      throw std::invalid_argument(
          fmt::format("schedule: expected field=number, found '{}'", assignment));
    }
    const std::string_view name = trimmed(assignment.substr(0, equals));
    const auto dot = name.find('.');
    action(dot == std::string_view::npos ? Pass::forward : parse_pass(name.substr(0, dot)),
           name.substr(dot + 1), trimmed(assignment.substr(equals + 1)));
  }
}

int value_of(const ScheduleField& field, std::string_view digits) {
  const char* const end = digits.data() + digits.size();
  int value = -1;
  if (std::from_chars(digits.data(), end, value).ptr != end || !field.takes(value)) {
    throw std::invalid_argument(fmt::format(
        "schedule: expected {} to be {} from {} to {}, found '{}'", field.name,
        field.step == 1 ? "a whole number" : fmt::format("a multiple of {}", field.step),
        field.least, field.most, digits));
  }
  return value;
}

}  // namespace

Schedule with_overrides(Schedule schedule, const Family& family, Pass pass, std::string_view text) {
  for_each_assignment(text, [&](Pass named, std::string_view name, std::string_view digits) {
    // Another pass may go to another family.
    const ScheduleField& field = field_named(name, named == pass ? &family : nullptr, named);
    const int value = value_of(field, digits);
    if (named == pass) schedule.*field.member = value;
  });
  return schedule;
}

bool names_pass(std::string_view text, Pass pass) {
  bool found = false;
  for_each_assignment(text, [&](Pass named, std::string_view, std::string_view) {
    found = found || named == pass;
  });
  return found;
}

}  // namespace attnjit::generator
