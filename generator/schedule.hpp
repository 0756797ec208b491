// The choices that change a kernel's speed and not its meaning. docs/performance.md explains each.
#pragma once

#include <string>
#include <string_view>

#include "generator/pass.hpp"

namespace attnjit::generator {

struct Schedule {
  int block_m = 128;
  int block_n = 128;
  int stages = 2;
  int tile_stages = 1;
  int tile_in_registers = 0;
  int ping_pong = 1;
  int conditional_rescale = 1;
  int polynomial_exp2 = 0;
  int bias_stages = 2;
  int chained = 0;

  bool operator==(const Schedule&) const = default;
};

// "block_m=128,block_n=128,...", with every field that the pass has. For passes but the forward,
// each is preceded by the pass's name, as in "dq.block_m=128".
std::string to_text(const Schedule& schedule, Pass pass);

// Sets the fields that `text` names for this pass. Throws std::invalid_argument for an unknown
// field or a value out of its range, whichever pass it is for.
Schedule with_overrides(Schedule schedule, Pass pass, std::string_view text);

}  // namespace attnjit::generator
