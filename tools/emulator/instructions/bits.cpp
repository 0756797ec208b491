// Shifts, fields and counts of bits.

#include <algorithm>

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

using u64 = std::uint64_t;

Action shift(Decoder& decoder) {
  return decoder.lanewise<2>(
      [left = decoder.name() == "shl", type = decoder.take_type()](u64 a, u64 b) {
        const auto count = std::min<std::uint32_t>(b, type.bits);
        return static_cast<u64>(left ? (count < 64 ? a << count : 0) : type.value_of(a) >> count);
      });
}

Action funnel_shift(Decoder& decoder) {
  const bool left = decoder.take_any({"l", "r"}) == "l";
  const bool clamp = decoder.take_any({"clamp", "wrap"}) == "clamp";
  decoder.require({"b32"});
  return decoder.lanewise<3>([=](u64 low, u64 high, u64 c) {
    const std::uint32_t count = clamp ? std::min<std::uint32_t>(c, 32) : c % 32;
    const u64 both = high << 32 | static_cast<std::uint32_t>(low);
    return left ? both << count >> 32 : both >> count;
  });
}

u64 low_bits(u64 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

Action extract_field(Decoder& decoder) {
  return decoder.lanewise<3>([type = decoder.take_type()](u64 a, u64 start, u64 length) {
    const auto field = static_cast<u64>(type.value_of(a) >> std::min<u64>(start % 256, 64));
    const int bits = static_cast<int>(std::min<u64>(length % 256, 64));
    return bits == 0 ? 0 : Type{type.kind, bits}.extend(field);
  });
}

Action insert_field(Decoder& decoder) {
  decoder.take_type();
  return decoder.lanewise<4>([](u64 field, u64 into, u64 start, u64 length) {
    if (start % 256 >= 64) return into;
    const u64 mask = low_bits(length % 256) << start % 256;
    return (into & ~mask) | (field << start % 256 & mask);
  });
}

// Each nibble of the selector picks one of the eight bytes, or with its top bit that byte's sign.
Action permute(Decoder& decoder) {
  decoder.require({"b32"});
  return decoder.lanewise<3>([](u64 low, u64 high, u64 selector) {
    const u64 both = high << 32 | static_cast<std::uint32_t>(low);
    u64 result = 0;
    for (int i = 0; i < 4; ++i) {
      const u64 nibble = selector >> 4 * i & 15;
      const u64 byte = both >> nibble % 8 * 8 & 0xff;
      result |= (nibble < 8 ? byte : (byte >> 7) * 0xff) << 8 * i;
    }
    return result;
  });
}

template <u64 (*kFunction)(u64 word, int bits)>
Action on_word(Decoder& decoder) {
  const Type type = decoder.take_type();
  decoder.demand(type.kind == Type::unsigned_integer && type.bits >= 32);
  return decoder.lanewise<1>([type](u64 a) { return kFunction(type.extend(a), type.bits); });
}

u64 count_ones(u64 word, int /*bits*/) { return std::popcount(word); }

u64 count_leading_zeros(u64 word, int bits) { return bits - std::bit_width(word); }

u64 reverse_bits(u64 word, int bits) {
  u64 reversed = 0;
  for (int i = 0; i < bits; ++i) reversed = reversed << 1 | (word >> i & 1);
  return reversed;
}

// The highest bit that differs from the sign, or all ones if none does.
Action find_bit(Decoder& decoder) {
  return decoder.lanewise<1>(
      [as_shift = decoder.take("shiftamt"), type = decoder.take_type()](u64 a) {
        const Wide value = type.value_of(a);
        const int width = std::bit_width(static_cast<u64>(value < 0 ? ~value : value));
        return as_shift && width > 0 ? type.bits - width : width - 1;
      });
}

}  // namespace

const InstructionSet& bit_instructions() {
  static const InstructionSet set{
      {"shl", shift},
      {"shr", shift},
      {"shf", funnel_shift},
      {"bfe", extract_field},
      {"bfi", insert_field},
      {"prmt", permute},
      {"popc", on_word<count_ones>},
      {"clz", on_word<count_leading_zeros>},
      {"brev", on_word<reverse_bits>},
      {"bfind", find_bit},
  };
  return set;
}

}  // namespace attnjit::emulator
