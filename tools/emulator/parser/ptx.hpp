// PTX text, parsed as far as it can be without knowing any instruction.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/emulator/extent.hpp"
#include "tools/emulator/memory/global_memory.hpp"

namespace attnjit::emulator {

inline constexpr int kWarpSize = 32;

// An index into a warp's registers. Literals, addresses of variables and special registers get
// registers too, filled at launch, so instructions treat all their inputs alike.
using Register = std::uint32_t;

struct Operand {
  // One for a scalar; several for {a, b}, for a|p, and for [map, {x, y}].
  std::vector<Register> registers;
  // The offset in [a+4], the value of a literal, or the statement that a label names.
  std::int64_t number = 0;
  bool negated = false;  // !p
};

struct Statement {
  std::string opcode;  // with its modifiers
  std::vector<Operand> operands;
  Operand guard;      // has no register if the statement is unconditional
  std::string place;  // the source line and those it is inlined into, else the PTX line
};

struct Preset {
  Register target;
  std::uint64_t value = 0;
  std::string special{};  // such as "%tid.x"; if set, it gives the value
};

struct Parameter {
  std::size_t offset;
  std::size_t bytes;
};

struct Function {
  std::string name;
  std::vector<Parameter> parameters;
  std::size_t parameter_bytes = 0;
  std::size_t static_shared_bytes = 0;
  std::size_t local_bytes = 0;
  unsigned most_threads = 1024;
  std::optional<Extent> cluster;
  bool needs_cluster = false;  // from the launch, if it has none of its own
  unsigned most_blocks_in_cluster = ~0U;
  Register register_count = 0;
  std::vector<Preset> presets;
  std::vector<Statement> statements;
};

// Hardware keeps the first kibibyte of a block's shared memory to itself.
inline constexpr std::size_t kSharedStart = 1024;

inline std::size_t dynamic_shared_start(const Function& function) {
  return kSharedStart + (function.static_shared_bytes + 1023) / 1024 * 1024;
}

struct Module {
  int target = 0;  // 90 for sm_90 and sm_90a
  bool exact_target = false;
  std::vector<Function> functions;
};

// Puts the global variables that kernels use in `memory`. Throws Fault.
Module parse_ptx(std::string_view text, GlobalMemory& memory);

}  // namespace attnjit::emulator
