// Sums that pass a carry from one instruction to the next, for integers wider than a register.

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

using u64 = std::uint64_t;

// `sum` takes the inputs and the carry. Any bit of its result above the low 32 is the next carry.
template <std::size_t kInputs, class Sum>
Action with_carry(Decoder& decoder, Sum sum) {
  decoder.require({"u32"});
  decoder.demand(decoder.operand_count() == kInputs + 1);
  std::array<Register, kInputs> inputs{};
  for (std::size_t i = 0; i < kInputs; ++i) inputs[i] = decoder.scalar(i + 1);
  return [=, reads = decoder.name().ends_with('c'), writes = decoder.take("cc"),
          result = decoder.scalar(0)](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      std::array<u64, kInputs> words{};
      for (std::size_t i = 0; i < kInputs; ++i) {
        words[i] = static_cast<std::uint32_t>(warp.registers[inputs[i]][lane]);
      }
      const u64 total = sum(words, reads && warp.carries[lane] ? 1 : 0);
      warp.registers[result][lane] = total;
      if (writes) warp.carries[lane] = total >> 32 != 0;
    });
    return Outcome::next;
  };
}

Action add_with_carry(Decoder& decoder) {
  return with_carry<2>(decoder, [](auto words, u64 carry) { return words[0] + words[1] + carry; });
}

Action subtract_with_borrow(Decoder& decoder) {
  return with_carry<2>(decoder,
                       [](auto words, u64 borrow) { return words[0] - words[1] - borrow; });
}

Action multiply_add_with_carry(Decoder& decoder) {
  const int shift = decoder.take_any({"lo", "hi"}) == "hi" ? 32 : 0;
  return with_carry<3>(decoder, [shift](auto words, u64 carry) {
    return static_cast<std::uint32_t>(words[0] * words[1] >> shift) + words[2] + carry;
  });
}

}  // namespace

const InstructionSet& carry_instructions() {
  static const InstructionSet set{
      {"add", add_with_carry},          {"addc", add_with_carry},
      {"sub", subtract_with_borrow},    {"subc", subtract_with_borrow},
      {"mad", multiply_add_with_carry}, {"madc", multiply_add_with_carry},
  };
  return set;
}

}  // namespace attnjit::emulator
