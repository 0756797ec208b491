#include "generator/spec/schedule.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <stdexcept>
#include <vector>

#include "generator/families/decode/family.hpp"
#include "generator/families/hopper/family.hpp"
#include "generator/families/pair/family.hpp"
#include "generator/families/portable/family.hpp"

namespace attnjit::generator {
namespace {

bool has_schedule(Pass pass) { return !is_helper(pass); }
bool has_resident_tile(Pass pass) {
  return has_schedule(pass) && pass != Pass::dbias && pass != Pass::dqkv;
}
bool has_softmax(Pass pass) { return pass == Pass::forward; }
bool is_one_gradient(Pass pass) {
  return has_gradient_products(pass) && pass != Pass::dqkv && pass != Pass::dqbias;
}
bool sums_one_side(Pass pass) { return has_softmax(pass) || is_one_gradient(pass); }
bool may_be_wide(Pass pass) { return sums_one_side(pass) && pass != Pass::dkv; }

struct Field {
  std::string_view family;  // empty for all
  std::string_view name;
  int Schedule::*member;
  bool (*belongs_to)(Pass);
  int least;
  int most;
  int step = 1;

  [[nodiscard]] bool takes(int value) const {
    return value >= least && value <= most && value % step == 0;
  }

  // An empty family stands for any.
  [[nodiscard]] bool is_of(std::string_view wanted, Pass pass) const {
    return belongs_to(pass) && (family.empty() || wanted.empty() || family == wanted);
  }
};

// Of two with the same name, the first has the wider range.
constexpr std::array kFields{
    Field{portable::kFamily, "block_m", &Schedule::block_m, has_schedule, 16, 256, 16},
    Field{pair::kFamily, "block_m", &Schedule::block_m, has_schedule, 64, 256, 64},
    Field{hopper::kFamily, "block_m", &Schedule::block_m, has_schedule, 128, 256, 64},
    Field{decode::kFamily, "block_m", &Schedule::block_m, has_softmax, 16, decode::kMostTileRows,
          16},
    Field{"", "block_n", &Schedule::block_n, has_schedule, 16, 256, 16},
    Field{"", "stages", &Schedule::stages, has_schedule, 1, 8},
    Field{portable::kFamily, "strips", &Schedule::strips, has_schedule, 1, 2},
    Field{pair::kFamily, "step_n", &Schedule::step_n, has_schedule, 32, 64, 32},
    Field{pair::kFamily, "entries", &Schedule::entries, sums_one_side, 1, 8},
    Field{pair::kFamily, "warp_entries", &Schedule::warp_entries, sums_one_side, 1, 4},
    Field{pair::kFamily, "short_cut", &Schedule::short_cut, has_schedule, 0, 1},
    Field{portable::kFamily, "span", &Schedule::span, may_be_wide, 1, 16},
    Field{portable::kFamily, "paired", &Schedule::paired, is_one_gradient, 0, 1},
    Field{portable::kFamily, "late_loads", &Schedule::late_loads, sums_one_side, 0, 1},
    Field{decode::kFamily, "late_loads", &Schedule::late_loads, has_softmax, 0, 1},
    Field{hopper::kFamily, "tile_stages", &Schedule::tile_stages, has_schedule, 1, 4},
    Field{pair::kFamily, "tile_stages", &Schedule::tile_stages, has_schedule, 1, 4},
    Field{hopper::kFamily, "bias_stages", &Schedule::bias_stages, has_schedule, 1, 8},
    Field{hopper::kFamily, "tile_in_registers", &Schedule::tile_in_registers, has_resident_tile, 0,
          1},
    Field{portable::kFamily, "tile_in_registers", &Schedule::tile_in_registers, sums_one_side, 0,
          1},
    Field{pair::kFamily, "tile_in_registers", &Schedule::tile_in_registers, has_schedule, 0, 1},
    Field{hopper::kFamily, "ping_pong", &Schedule::ping_pong, has_softmax, 0, 1},
    Field{hopper::kFamily, "ping_pong", &Schedule::ping_pong, is_one_gradient, 0, 2},
    Field{hopper::kFamily, "chained", &Schedule::chained, is_one_gradient, 0, 1},
    Field{pair::kFamily, "chained", &Schedule::chained, has_schedule, 0, 1},
    Field{"", "conditional_rescale", &Schedule::conditional_rescale, has_softmax, 0, 1},
    Field{"", "polynomial_exp2", &Schedule::polynomial_exp2, has_softmax, 0, 16},
};

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

const Field& field_named(std::string_view name, std::string_view family, Pass pass) {
  std::vector<std::string_view> names;
  for (const Field& field : kFields) {
    if (!field.is_of(family, pass)) continue;
    if (field.name == name) return field;
    if (names.empty() || names.back() != field.name) names.push_back(field.name);
  }
  throw std::invalid_argument(
      fmt::format("schedule: unknown field '{}'; the {} pass{} has {}", name, name_of(pass),
                  family.empty() ? "" : fmt::format(" of the {} family", family),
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

int value_of(const Field& field, std::string_view digits) {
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

bool has_effect(const Field& field, const Variant& variant) {
  if (field.member == &Schedule::bias_stages) return variant.bias == BiasKind::staged;
  return field.member != &Schedule::span || variant.is_wide();
}

std::vector<int> values_near(const Field& field, int value) {
  if (field.member == &Schedule::polynomial_exp2) return {value - 2, value + 2, value + 4};
  if (field.most <= 2) return {0, 1, 2};
  if (field.member == &Schedule::entries) return {value / 2, value * 2};
  return {value - field.step, value + field.step, value / 2, value * 2};
}

}  // namespace

bool is_in_range(const Schedule& schedule, std::string_view family, Pass pass) {
  return std::all_of(kFields.begin(), kFields.end(), [&](const Field& field) {
    return !field.is_of(family, pass) || field.takes(schedule.*field.member);
  });
}

std::vector<Schedule> single_changes(const Schedule& schedule, std::string_view family,
                                     const Variant& variant) {
  std::vector<Schedule> changed;
  for (const Field& field : kFields) {
    if (!field.is_of(family, variant.pass) || !has_effect(field, variant)) continue;
    for (const int value : values_near(field, schedule.*field.member)) {
      if (!field.takes(value) || value == schedule.*field.member) continue;
      Schedule& near = changed.emplace_back(schedule);
      near.*field.member = value;
      // The warpgroups stay as many.
      if (field.member == &Schedule::warp_entries)
        near.entries = schedule.entries / schedule.warp_entries * value;
    }
  }
  return changed;
}

std::string to_text(const Schedule& schedule, std::string_view family, Pass pass) {
  const std::string prefix = pass == Pass::forward ? "" : fmt::format("{}.", name_of(pass));
  std::string text;
  for (const Field& field : kFields) {
    if (!field.is_of(family, pass)) continue;
    text += fmt::format("{}{}{}={}", text.empty() ? "" : ",", prefix, field.name,
                        schedule.*field.member);
  }
  return text;
}

Schedule with_overrides(Schedule schedule, std::string_view family, Pass pass,
                        std::string_view text) {
  for_each_assignment(text, [&](Pass named, std::string_view name, std::string_view digits) {
    // Another pass may go to another family.
    const Field& field = field_named(name, named == pass ? family : "", named);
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
