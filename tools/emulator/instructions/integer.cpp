// Arithmetic and logic on integers and predicates.

#include <algorithm>
#include <functional>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

using u64 = std::uint64_t;
using s64 = std::int64_t;
__extension__ using Wide = __int128;  // holds any operand's value, signed or not

Wide value_of(Type type, u64 bits) {
  const u64 extended = type.extend(bits);
  return type.is_signed() ? Wide{static_cast<s64>(extended)} : Wide{extended};
}

// For operations whose low bits depend only on their operands' low bits.
template <class Operation>
Action wrapping(Decoder& decoder) {
  decoder.take_type();
  return decoder.lanewise<2>(Operation());
}

template <class Operation>
Action on_values(Decoder& decoder, Operation operation) {
  return decoder.lanewise<2>([operation, type = decoder.take_type()](u64 a, u64 b) {
    return static_cast<u64>(operation(value_of(type, a), value_of(type, b)));
  });
}

Wide divisor(Wide value) {
  if (value == 0) throw Fault(CUDA_ERROR_LAUNCH_FAILED, "integer division by zero");
  return value;
}

Action multiply_integers(Decoder& decoder) {
  const std::string_view part = decoder.take_any({"lo", "hi", "wide"});
  const Type type = decoder.take_type();
  const auto product = [type, shift = part == "hi" ? type.bits : 0](u64 a, u64 b) {
    Wide full = 0;
    __builtin_mul_overflow(value_of(type, a), value_of(type, b), &full);  // u64 * u64 may wrap
    return static_cast<u64>(full >> shift);
  };
  if (decoder.name() == "mul") return decoder.lanewise<2>(product);
  return decoder.lanewise<3>([product](u64 a, u64 b, u64 c) { return product(a, b) + c; });
}

Action shift(Decoder& decoder) {
  return decoder.lanewise<2>(
      [left = decoder.name() == "shl", type = decoder.take_type()](u64 a, u64 b) {
        const auto count = std::min<std::uint32_t>(b, type.bits);
        return static_cast<u64>(left ? (count < 64 ? a << count : 0) : value_of(type, a) >> count);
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
    const auto field = static_cast<u64>(value_of(type, a) >> std::min<u64>(start % 256, 64));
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

Action compare_integers(Decoder& decoder) {
  const std::string_view relation = decoder.take_next();
  const auto read = [type = decoder.take_type()](u64 bits) { return value_of(type, bits); };
  return comparison<Wide>(decoder, relation, read, false);
}

Action convert_integers(Decoder& decoder) {
  const Type to = decoder.take_type();
  const Type from = decoder.take_type();
  return decoder.lanewise<1>([=](u64 a) { return to.extend(from.extend(a)); });
}

template <class Operation>
Action unary(Decoder& decoder, Operation operation) {
  return decoder.lanewise<1>([operation, type = decoder.take_type()](u64 a) {
    return static_cast<u64>(operation(value_of(type, a)));
  });
}

}  // namespace

const InstructionSet& integer_instructions() {
  static const InstructionSet set{
      {"add", wrapping<std::plus<u64>>},
      {"sub", wrapping<std::minus<u64>>},
      {"and", wrapping<std::bit_and<u64>>},
      {"or", wrapping<std::bit_or<u64>>},
      {"xor", wrapping<std::bit_xor<u64>>},
      {"not", [](Decoder& d) { return unary(d, [](Wide a) { return ~a; }); }},
      {"neg", [](Decoder& d) { return unary(d, [](Wide a) { return -a; }); }},
      {"abs", [](Decoder& d) { return unary(d, [](Wide a) { return a < 0 ? -a : a; }); }},
      {"min",
       [](Decoder& d) { return on_values(d, [](Wide a, Wide b) { return a < b ? a : b; }); }},
      {"max",
       [](Decoder& d) { return on_values(d, [](Wide a, Wide b) { return a > b ? a : b; }); }},
      {"div",
       [](Decoder& d) { return on_values(d, [](Wide a, Wide b) { return a / divisor(b); }); }},
      {"rem",
       [](Decoder& d) { return on_values(d, [](Wide a, Wide b) { return a % divisor(b); }); }},
      {"mul", multiply_integers},
      {"mad", multiply_integers},
      {"shl", shift},
      {"shr", shift},
      {"shf", funnel_shift},
      {"bfe", extract_field},
      {"bfi", insert_field},
      {"prmt", permute},
      {"setp", compare_integers},
      {"cvt", convert_integers},
  };
  return set;
}

}  // namespace attnjit::emulator
