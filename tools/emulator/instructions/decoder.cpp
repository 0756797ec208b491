#include "tools/emulator/instructions/decoder.hpp"

#include <algorithm>
#include <optional>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {
namespace {

std::optional<Type> type_named(std::string_view name) {
  if (name == "pred") return Type{Type::unsigned_integer, 1};
  if (name == "f32") return Type{Type::f32, 32};
  if (name == "f64") return Type{Type::f64, 64};
  if (name == "f32x2") return Type{Type::f32_pair, 64};
  if (name == "f16" || name == "bf16" || name == "f16x2" || name == "bf16x2") {
    const Half format = name.starts_with('b') ? Half::bf16 : Half::f16;
    return name.ends_with("x2") ? Type{Type::half_pair, 32, format} : Type{Type::half, 16, format};
  }
  for (const int bits : {8, 16, 32, 64}) {
    if (name.empty() || name.substr(1) != std::to_string(bits)) continue;
    if (name[0] == 's') return Type{Type::signed_integer, bits};
    if (name[0] == 'u' || name[0] == 'b') return Type{Type::unsigned_integer, bits};
  }
  return std::nullopt;
}

}  // namespace

Decoder::Decoder(const Statement& statement, const Module& module)
    : statement_(statement), module_(module) {
  std::string_view rest = statement.opcode;
  name_ = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(name_.size()); !rest.empty();) {
    modifiers_.push_back(rest.substr(1, rest.find('.', 1) - 1));
    rest.remove_prefix(modifiers_.back().size() + 1);
  }
}

bool Decoder::has(std::string_view modifier) const {
  return std::find(modifiers_.begin(), modifiers_.end(), modifier) != modifiers_.end();
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::string_view Decoder::take_any(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) {
    if (take(modifier)) return modifier;
  }
  return {};
}

std::string_view Decoder::take_next() {
  demand(!modifiers_.empty());
  return take_any({modifiers_.front()});
}

void Decoder::require(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view modifier : modifiers) demand(take(modifier));
}

Type Decoder::take_type() {
  const auto found = std::find_if(modifiers_.begin(), modifiers_.end(), type_named);
  demand(found != modifiers_.end());
  return *type_named(take_any({*found}));
}

Space Decoder::take_space() {
  if (take("global") || take("const")) return Space::global;
  if (take("shared") || take("shared::cta")) return Space::shared;
  if (take("shared::cluster")) {
    demand_target(90, false);
    return Space::cluster;
  }
  if (take("local")) return Space::local;
  return take("param") || take("param::entry") ? Space::param : Space::generic;
}

bool Decoder::take_scope() {
  if (has("cluster")) demand_target(90, false);
  return !take_any({"cta", "cluster", "gpu", "sys"}).empty();
}

void Decoder::demand(bool condition) const {
  if (condition) return;
  throw Fault(CUDA_ERROR_INVALID_PTX, "unknown instruction {} at {}", statement_.opcode,
              statement_.place);
}

void Decoder::demand_target(int capability, bool exact) const {
  if (exact ? module_.target == capability && module_.exact_target : module_.target >= capability) {
    return;
  }
  throw Fault(CUDA_ERROR_INVALID_PTX, "{} at {} needs sm_{}{}", statement_.opcode, statement_.place,
              capability, exact ? "a" : "");
}

bool Decoder::is_on_floats() const {
  return std::any_of(modifiers_.begin(), modifiers_.end(), [](std::string_view modifier) {
    const auto type = type_named(modifier);
    return type && !type->is_integer();
  });
}

const Operand& Decoder::operand(std::size_t index) const {
  demand(index < operand_count());
  return statement_.operands[index];
}

Register Decoder::scalar(std::size_t index) const {
  demand(operand(index).registers.size() == 1 && !operand(index).negated);
  return operand(index).registers.front();
}

Action decode(const Statement& statement, const Module& module) {
  Decoder decoder(statement, module);
  Action action;
  const InstructionSet& arithmetic = decoder.is_on_floats() ? float_instructions()
                                     : decoder.has("cc")    ? carry_instructions()
                                                            : integer_instructions();
  const InstructionSet& copies = decoder.has("tensor") ? tma_instructions()
                                 : decoder.has("bulk") ? bulk_copy_instructions()
                                                       : copy_instructions();
  const bool is_of_cluster =
      decoder.name() == "mapa" || statement.opcode.starts_with("barrier.cluster");
  for (const InstructionSet* const set :
       {&arithmetic, &carry_instructions(), &bit_instructions(), &conversion_instructions(),
        &move_instructions(), &atomic_instructions(), &warp_instructions(),
        is_of_cluster ? &cluster_instructions() : &barrier_instructions(), &fence_instructions(),
        &copies, &mma_instructions(), &wgmma_instructions()}) {
    if (const auto found = set->find(decoder.name()); found != set->end()) {
      action = found->second(decoder);
      break;
    }
  }
  decoder.demand(static_cast<bool>(action));
  decoder.finish();
  return action;
}

Action with_members(Decoder& decoder, Action action) {
  decoder.require({"sync"});
  return [members = decoder.scalar(decoder.operand_count() - 1), action = std::move(action)](
             Warp& warp, LaneMask lanes) {
    const auto named = static_cast<LaneMask>(warp.registers[members][std::countr_zero(lanes)]);
    if ((lanes & ~named) != 0)
      throw Fault(CUDA_ERROR_LAUNCH_FAILED, "a lane is not in its own mask");
    return lanes == (named & warp.live) ? action(warp, lanes) : Outcome::stall;
  };
}

Action whole_warp(Action action) {
  return [action = std::move(action)](Warp& warp, LaneMask lanes) {
    return lanes == warp.live ? action(warp, lanes) : Outcome::stall;
  };
}

}  // namespace attnjit::emulator
