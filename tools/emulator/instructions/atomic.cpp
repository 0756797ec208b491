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

Action update_atomically(Decoder& decoder) {
  const bool returns = decoder.name() == "atom";
  decoder.take_any({"relaxed", "acquire", "release", "acq_rel"});
  decoder.take_any({"cta", "gpu", "sys"});
  const Type type = decoder.take_type();
  decoder.demand(type.is_integer() && type.bits >= 32);
  const std::size_t place_index = returns ? 1 : 0;
  return [=, update = take_update(decoder, type), space = decoder.take_space(),
          result = decoder.scalar(0), &place = decoder.operand(place_index),
          operand = decoder.scalar(place_index + 1)](Warp& warp, LaneMask lanes) {
    const std::size_t bytes = type.bits / 8;
    for_each_lane(lanes, [&](int lane) {
      std::byte* const word = warp.access(space, lane, warp.address(place, lane), bytes, true);
      u64 old = 0;
      std::memcpy(&old, word, bytes);
      const u64 fresh = update(type.extend(old), type.extend(warp.registers[operand][lane]));
      std::memcpy(word, &fresh, bytes);
      if (returns) warp.registers[result][lane] = old;
    });
    return Outcome::yield;
  };
}

}  // namespace

const InstructionSet& atomic_instructions() {
  static const InstructionSet set{{"atom", update_atomically}, {"red", update_atomically}};
  return set;
}

}  // namespace attnjit::emulator
