#include "generator/schedule.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <stdexcept>
#include <vector>

namespace attnjit::generator {
namespace {

struct Field {
  std::string_view name;
  int Schedule::*member;
  int least;
  int most;
  int step = 1;
};

constexpr std::array kFields{
    Field{"block_m", &Schedule::block_m, 128, 256, 64},
    Field{"block_n", &Schedule::block_n, 16, 256, 16},
    Field{"stages", &Schedule::stages, 1, 8},
    Field{"query_stages", &Schedule::query_stages, 1, 2},
    Field{"query_in_registers", &Schedule::query_in_registers, 0, 1},
    Field{"ping_pong", &Schedule::ping_pong, 0, 1},
    Field{"conditional_rescale", &Schedule::conditional_rescale, 0, 1},
    Field{"polynomial_exp2", &Schedule::polynomial_exp2, 0, 16},
};

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

const Field& field_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Field& field : kFields) {
    if (field.name == name) return field;
    names.push_back(field.name);
  }
  throw std::invalid_argument(
      fmt::format("schedule: unknown field '{}'; the fields are {}", name, fmt::join(names, ", ")));
}

void assign(Schedule& schedule, std::string_view assignment) {
  const auto equals = assignment.find('=');
  if (equals == std::string_view::npos) {
    throw std::invalid_argument(
        fmt::format("schedule: expected field=number, found '{}'", assignment));
  }
  const Field& field = field_named(trimmed(assignment.substr(0, equals)));
  const std::string_view digits = trimmed(assignment.substr(equals + 1));
  const char* const end = digits.data() + digits.size();
  int value = -1;
  if (std::from_chars(digits.data(), end, value).ptr != end || value < field.least ||
      value > field.most || value % field.step != 0) {
    throw std::invalid_argument(fmt::format(
        "schedule: expected {} to be {} from {} to {}, found '{}'", field.name,
        field.step == 1 ? "a whole number" : fmt::format("a multiple of {}", field.step),
        field.least, field.most, digits));
  }
  schedule.*field.member = value;
}

}  // namespace

std::string to_text(const Schedule& schedule) {
  std::string text;
  for (const Field& field : kFields) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", field.name, schedule.*field.member);
  }
  return text;
}

Schedule with_overrides(Schedule schedule, std::string_view text) {
  while (!text.empty()) {
    const std::string_view assignment = text.substr(0, text.find(','));
    if (!trimmed(assignment).empty()) assign(schedule, assignment);
    text.remove_prefix(std::min(assignment.size() + 1, text.size()));
  }
  return schedule;
}

}  // namespace attnjit::generator
