// The choices that change a kernel's speed and not its meaning. docs/performance.md explains each.
#pragma once

#include <string>
#include <string_view>

namespace attnjit::generator {

struct Schedule {
  int block_m = 128;
  int block_n = 128;
  int stages = 2;
  int query_stages = 1;
  int query_in_registers = 0;
  int ping_pong = 1;
  int conditional_rescale = 1;
  int polynomial_exp2 = 0;

  bool operator==(const Schedule&) const = default;
};

// "block_m=128,block_n=128,...", with every field.
std::string to_text(const Schedule& schedule);

// Sets the fields that `text` names. Throws std::invalid_argument for an unknown field or a value
// out of its range.
Schedule with_overrides(Schedule schedule, std::string_view text);

}  // namespace attnjit::generator
