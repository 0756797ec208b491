// Arithmetic and logic on integers and predicates.

#include <functional>

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

using u64 = std::uint64_t;

// For operations whose low bits depend only on their operands' low bits.
template <class Operation>
Action wrapping(Decoder& decoder) {
  decoder.take_type();
  return decoder.lanewise<2>(Operation());
}

template <class Operation>
Action on_values(Decoder& decoder, Operation operation) {
  return decoder.lanewise<2>([operation, type = decoder.take_type()](u64 a, u64 b) {
    return static_cast<u64>(operation(type.value_of(a), type.value_of(b)));
  });
}

// Hardware gives an unspecified value for a divisor of zero, which a kernel may then discard.
template <class Operation>
Action divide_integers(Decoder& decoder) {
  return on_values(decoder, [](Wide a, Wide b) { return b == 0 ? -1 : Operation()(a, b); });
}

Action multiply_integers(Decoder& decoder) {
  const std::string_view part = decoder.take_any({"lo", "hi", "wide"});
  const Type type = decoder.take_type();
  const auto product = [type, shift = part == "hi" ? type.bits : 0](u64 a, u64 b) {
    Wide full = 0;
    __builtin_mul_overflow(type.value_of(a), type.value_of(b), &full);  // u64 * u64 may wrap
    return static_cast<u64>(full >> shift);
  };
  if (decoder.name() == "mul") return decoder.lanewise<2>(product);
  return decoder.lanewise<3>([product](u64 a, u64 b, u64 c) { return product(a, b) + c; });
}

Action add_absolute_difference(Decoder& decoder) {
  return decoder.lanewise<3>([type = decoder.take_type()](u64 a, u64 b, u64 c) {
    return c + (type.value_of(a) < type.value_of(b) ? b - a : a - b);
  });
}

Action compare_integers(Decoder& decoder) {
  const std::string_view relation = decoder.take_next();
  const auto read = [type = decoder.take_type()](u64 bits) { return type.value_of(bits); };
  return comparison<Wide>(decoder, relation, read, false);
}

template <class Operation>
Action unary(Decoder& decoder, Operation operation) {
  return decoder.lanewise<1>([operation, type = decoder.take_type()](u64 a) {
    return static_cast<u64>(operation(type.value_of(a)));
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
      {"div", divide_integers<std::divides<>>},
      {"rem", divide_integers<std::modulus<>>},
      {"mul", multiply_integers},
      {"mad", multiply_integers},
      {"sad", add_absolute_difference},
      {"setp", compare_integers},
  };
  return set;
}

}  // namespace attnjit::emulator
