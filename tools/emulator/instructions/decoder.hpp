// Turns statements into actions. A decoder takes each modifier that it models from the opcode, and
// one that is left over makes the instruction unknown, so nothing is silently approximated.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "tools/emulator/machine.hpp"
#include "tools/emulator/numbers.hpp"

namespace attnjit::emulator {

__extension__ using Wide = __int128;  // holds any integer operand's value, signed or not

struct Type {
  enum Kind { unsigned_integer, signed_integer, f32, f64, f32_pair, half, half_pair };
  Kind kind = unsigned_integer;
  int bits = 0;  // 1 for a predicate
  Half format = Half::f16;

  [[nodiscard]] bool is_signed() const { return kind == signed_integer; }
  [[nodiscard]] bool is_integer() const { return kind <= signed_integer; }
  [[nodiscard]] bool is_float_or_double() const { return kind == f32 || kind == f64; }

  // A register's upper bits mean nothing. This replaces them by zeros, or by the sign.
  [[nodiscard]] std::uint64_t extend(std::uint64_t value) const {
    const int spare = 64 - bits;
    return is_signed() ? static_cast<std::int64_t>(value << spare) >> spare
                       : value << spare >> spare;
  }

  [[nodiscard]] Wide value_of(std::uint64_t held) const {
    const std::uint64_t extended = extend(held);
    return is_signed() ? Wide{static_cast<std::int64_t>(extended)} : Wide{extended};
  }
};

class Decoder {
 public:
  Decoder(const Statement& statement, const Module& module);

  [[nodiscard]] std::string_view name() const { return name_; }

  [[nodiscard]] bool has(std::string_view modifier) const;
  // Whether the modifier was there.
  bool take(std::string_view modifier);
  // The first of these that was there, or empty.
  std::string_view take_any(std::initializer_list<std::string_view> modifiers);
  // The first one left, which must exist.
  std::string_view take_next();
  void require(std::initializer_list<std::string_view> modifiers);
  Type take_type();
  Space take_space();
  // Whether there was one. Every scope holds here, so it does not matter which.
  bool take_scope();

  // Refuses the instruction unless the condition holds.
  void demand(bool condition) const;
  void demand_target(int capability, bool exact) const;
  void finish() const { demand(modifiers_.empty()); }

  [[nodiscard]] bool is_on_floats() const;
  [[nodiscard]] std::size_t operand_count() const { return statement_.operands.size(); }
  [[nodiscard]] const Operand& operand(std::size_t index) const;
  [[nodiscard]] Register scalar(std::size_t index) const;

  // The action `operand 0 = function(operand 1, ..., operand kInputs)`, lane by lane.
  template <std::size_t kInputs, class Function>
  [[nodiscard]] Action lanewise(Function function) const {
    demand(operand_count() == kInputs + 1);
    return lanewise(function, std::make_index_sequence<kInputs>());
  }

 private:
  template <class Function, std::size_t... kIndex>
  [[nodiscard]] Action lanewise(Function function,
                                std::index_sequence<kIndex...> /*inputs*/) const {
    return [function, result = scalar(0), inputs = std::array{scalar(kIndex + 1)...}](
               Warp& warp, LaneMask lanes) {
      Lanes* const file = warp.registers.data();
      for_each_lane(
          lanes, [&](int lane) { file[result][lane] = function(file[inputs[kIndex]][lane]...); });
      return Outcome::next;
    };
  }

  const Statement& statement_;
  const Module& module_;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
};

using InstructionSet = std::map<std::string_view, Action (*)(Decoder&)>;

const InstructionSet& integer_instructions();
const InstructionSet& float_instructions();
const InstructionSet& carry_instructions();
const InstructionSet& bit_instructions();
const InstructionSet& conversion_instructions();
const InstructionSet& move_instructions();
const InstructionSet& atomic_instructions();
const InstructionSet& warp_instructions();
const InstructionSet& barrier_instructions();
const InstructionSet& cluster_instructions();
const InstructionSet& fence_instructions();
const InstructionSet& copy_instructions();
const InstructionSet& bulk_copy_instructions();
const InstructionSet& mma_instructions();
const InstructionSet& tma_instructions();
const InstructionSet& wgmma_instructions();

// Throws Fault for an instruction that the emulator does not model.
Action decode(const Statement& statement, const Module& module);

// Makes an action wait until all of the warp's live lanes are at it.
Action whole_warp(Action action);

// Makes an action wait until the live lanes that its last operand names are all at it.
Action with_members(Decoder& decoder, Action action);

// The action of setp: operand 0 = compare(operand 1, operand 2).
template <class Value, class Read>
Action comparison(Decoder& decoder, std::string_view relation, Read read, bool if_unordered) {
  const bool less = relation == "lt" || relation == "le" || relation == "ne" || relation == "num";
  const bool equal = relation == "eq" || relation == "le" || relation == "ge" || relation == "num";
  const bool more = relation == "gt" || relation == "ge" || relation == "ne" || relation == "num";
  decoder.demand(less || equal || more || relation == "nan");
  return decoder.lanewise<2>([=](std::uint64_t a, std::uint64_t b) {
    const Value x = read(a);
    const Value y = read(b);
    return x < y ? less : x > y ? more : x == y ? equal : if_unordered;
  });
}

}  // namespace attnjit::emulator
