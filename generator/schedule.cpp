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

bool has_schedule(Pass pass) { return !is_helper(pass); }
bool has_resident_tile(Pass pass) { return has_schedule(pass) && pass != Pass::dbias; }
bool has_softmax(Pass pass) { return pass == Pass::forward; }

struct Field {
  std::string_view name;
  int Schedule::*member;
  bool (*belongs_to)(Pass);
  int least;
  int most;
  int step = 1;
};

constexpr std::array kFields{
    Field{"block_m", &Schedule::block_m, has_schedule, 128, 256, 64},
    Field{"block_n", &Schedule::block_n, has_schedule, 16, 256, 16},
    Field{"stages", &Schedule::stages, has_schedule, 1, 8},
    Field{"tile_stages", &Schedule::tile_stages, has_schedule, 1, 4},
    Field{"bias_stages", &Schedule::bias_stages, has_schedule, 1, 8},
    Field{"tile_in_registers", &Schedule::tile_in_registers, has_resident_tile, 0, 1},
    Field{"ping_pong", &Schedule::ping_pong, has_softmax, 0, 1},
    Field{"ping_pong", &Schedule::ping_pong, has_gradient_products, 0, 2},
    Field{"chained", &Schedule::chained, has_gradient_products, 0, 1},
    Field{"conditional_rescale", &Schedule::conditional_rescale, has_softmax, 0, 1},
    Field{"polynomial_exp2", &Schedule::polynomial_exp2, has_softmax, 0, 16},
};

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

const Field& field_named(std::string_view name, Pass pass) {
  std::vector<std::string_view> names;
  for (const Field& field : kFields) {
    if (!field.belongs_to(pass)) continue;
    if (field.name == name) return field;
    names.push_back(field.name);
  }
  throw std::invalid_argument(
      fmt::format("schedule: unknown field '{}'; the {} pass has {}", name, name_of(pass),
                  names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
}

void assign(Schedule& schedule, Pass pass, std::string_view assignment) {
  const auto equals = assignment.find('=');
  if (equals == std::string_view::npos) {
    throw std::invalid_argument(
        fmt::format("schedule: expected field=number, found '{}'", assignment));
  }
  const std::string_view name = trimmed(assignment.substr(0, equals));
  const auto dot = name.find('.');
  const Pass named =
      dot == std::string_view::npos ? Pass::forward : parse_pass(name.substr(0, dot));
  const Field& field = field_named(name.substr(dot + 1), named);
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
  if (named == pass) schedule.*field.member = value;
}

}  // namespace

std::string to_text(const Schedule& schedule, Pass pass) {
  const std::string prefix = pass == Pass::forward ? "" : fmt::format("{}.", name_of(pass));
  std::string text;
  for (const Field& field : kFields) {
    if (!field.belongs_to(pass)) continue;
    text += fmt::format("{}{}{}={}", text.empty() ? "" : ",", prefix, field.name,
                        schedule.*field.member);
  }
  return text;
}

Schedule with_overrides(Schedule schedule, Pass pass, std::string_view text) {
  while (!text.empty()) {
    const std::string_view assignment = text.substr(0, text.find(','));
    if (!trimmed(assignment).empty()) assign(schedule, pass, assignment);
    text.remove_prefix(std::min(assignment.size() + 1, text.size()));
  }
  return schedule;
}

}  // namespace attnjit::generator
