// Atomic updates of memory. One warp runs at a time, so every ordering and scope holds.

#include <cstring>

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

using u64 = std::uint64_t;
using Update = u64 (*)(u64 old, u64 operand);

template <class Operation, class Value = u64>
u64 updated(u64 old, u64 operand) {
  return Operation()(static_cast<Value>(old), static_cast<Value>(operand));
}

template <class Prefers, class Value>
u64 preferred(u64 old, u64 operand) {
  return Prefers()(static_cast<Value>(old), static_cast<Value>(operand)) ? old : operand;
}

template <class Prefers>
Update keep_preferred(Type type) {
  return type.is_signed() ? preferred<Prefers, std::int64_t> : preferred<Prefers, u64>;
}

Update take_update(Decoder& decoder, Type type) {
  if (decoder.take("add")) return updated<std::plus<>>;
  if (decoder.take("and")) return updated<std::bit_and<>>;
  if (decoder.take("or")) return updated<std::bit_or<>>;
  if (decoder.take("xor")) return updated<std::bit_xor<>>;
  if (decoder.take("min")) return keep_preferred<std::less<>>(type);
  if (decoder.take("max")) return keep_preferred<std::greater<>>(type);
  decoder.require({"exch"});
  return [](u64 /*old*/, u64 operand) { return operand; };
}

Update take_float_update(Decoder& decoder, Space space) {
  decoder.require({"add"});
  decoder.demand(space == Space::global || space == Space::generic);
  return [](u64 old, u64 operand) -> u64 {
    return as_bits(add_in_global_memory(as_float(old), as_float(operand)));
  };
}

Action update_atomically(Decoder& decoder) {
  const bool returns = decoder.name() == "atom";
  const bool signals = !decoder.take_any({"relaxed", "acquire", "release", "acq_rel"}).empty();
  decoder.take_scope();
  const Space space = decoder.take_space();
  const Type type = decoder.take_type();
  const bool is_float = type.kind == Type::f32;
  decoder.demand(is_float || (type.is_integer() && type.bits >= 32));
  const std::size_t width = decoder.take("v4") ? 4 : decoder.take("v2") ? 2 : 1;
  if (width > 1) decoder.demand_target(90, false);
  const std::size_t place_index = returns ? 1 : 0;
  const std::vector<Register>& results = decoder.operand(0).registers;
  const std::vector<Register>& operands = decoder.operand(place_index + 1).registers;
  decoder.demand((width == 1 || is_float) && operands.size() == width &&
                 (!returns || results.size() == width));
  return [=, update = is_float ? take_float_update(decoder, space) : take_update(decoder, type),
          &results, &operands, &place = decoder.operand(place_index)](Warp& warp, LaneMask lanes) {
    const std::size_t bytes = type.bits / 8;
    bool spins = false;
    for_each_lane(lanes, [&](int lane) {
      std::byte* word = warp.access(space, lane, warp.address(place, lane), bytes * width, true);
      if (returns) spins = warp.block.watchdog.poll(word, bytes);
      for (std::size_t i = 0; i < width; ++i, word += bytes) {
        u64 old = 0;
        std::memcpy(&old, word, bytes);
        const u64 fresh = update(type.extend(old), type.extend(warp.registers[operands[i]][lane]));
        std::memcpy(word, &fresh, bytes);
        if (returns) warp.registers[results[i]][lane] = old;
      }
    });
    return spins ? Outcome::spin : signals && !is_float ? Outcome::rest : Outcome::yield;
  };
}

}  // namespace

const InstructionSet& atomic_instructions() {
  static const InstructionSet set{{"atom", update_atomically}, {"red", update_atomically}};
  return set;
}

}  // namespace attnjit::emulator
