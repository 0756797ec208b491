// What a user asks of a call: its result, or one of its derivatives. Each runs one pass or several.
#pragma once

#include <fmt/format.h>

#include <array>
#include <cstddef>
#include <string_view>

#include "generator/spec/pass.hpp"

namespace attnjit::generator {

// A stage's passes include helpers of earlier stages, and none of a later one.
enum class Stage { forward, backward, jvp, double_backward };

using StageSet = EnumSet<Stage>;

struct StageRow {
  Stage stage;
  std::string_view name;   // stored files hold these
  std::string_view words;  // for messages
  Pass lead;               // stands for all its passes: a call has the stage if a family serves it
};

// In the order of the enum.
inline constexpr std::array kStageRows{
    StageRow{Stage::forward, "forward", "forward", Pass::forward},
    StageRow{Stage::backward, "backward", "backward", Pass::dq},
    StageRow{Stage::jvp, "jvp", "JVP", Pass::jvp},
    StageRow{Stage::double_backward, "double_backward", "double backward", Pass::d2q},
};

constexpr const StageRow& row_of(Stage stage) {
  return kStageRows.at(static_cast<std::size_t>(stage));
}

constexpr std::string_view name_of(Stage stage) { return row_of(stage).name; }
constexpr Pass lead_of(Stage stage) { return row_of(stage).lead; }

// Of a helper, the first that can run it.
constexpr Stage stage_of(Pass pass) {
  if (reads_tangents(pass)) return pass == Pass::jvp ? Stage::jvp : Stage::double_backward;
  return is_backward(pass) ? Stage::backward : Stage::forward;
}

// All that a program with this stage runs. A double backward reads the JVP's results, and
// differentiates a backward or runs beside one.
constexpr StageSet run_with(Stage stage) {
  if (stage != Stage::double_backward) return {Stage::forward, stage};
  return {Stage::forward, Stage::backward, Stage::jvp, stage};
}

// Likewise for the three flags that every interface has.
constexpr StageSet stages_with(bool backward, bool jvp, bool double_backward) {
  const auto if_asked = [](bool is_asked, Stage stage) {
    return run_with(is_asked ? stage : Stage::forward);
  };
  return if_asked(backward, Stage::backward) | if_asked(jvp, Stage::jvp) |
         if_asked(double_backward, Stage::double_backward);
}

}  // namespace attnjit::generator

template <>
struct fmt::formatter<attnjit::generator::Stage> : fmt::formatter<std::string_view> {
  auto format(attnjit::generator::Stage stage, format_context& context) const {
    return formatter<std::string_view>::format(row_of(stage).words, context);
  }
};
