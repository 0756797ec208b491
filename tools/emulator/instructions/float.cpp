// Floating-point arithmetic. Instructions that hardware approximates are computed in full.

#include <cmath>

#include "tools/emulator/instructions/decoder.hpp"
#include "tools/emulator/instructions/rounding.hpp"

namespace attnjit::emulator {
namespace {

using u64 = std::uint64_t;

template <std::size_t kInputs, class Operation>
Action arithmetic(Decoder& decoder, Operation operation) {
  const Type type = decoder.take_type();
  if (type.kind == Type::half_pair) {
    // Rounding twice, through float, is harmless, but for one fma in thousands, near a tie.
    decoder.demand(decoder.name() == "mul" || decoder.name() == "sub" || decoder.name() == "abs" ||
                   decoder.name() == "fma");
    return decoder.lanewise<kInputs>([operation, format = type.format](auto... pairs) {
      return narrow_pair(format, operation(widen(format, pairs)...),
                         operation(widen(format, pairs >> 16)...));
    });
  }
  if (type.kind == Type::f32_pair) {
    decoder.demand_target(100, false);
    return decoder.lanewise<kInputs>([operation](auto... pairs) {
      return as_bits(operation(as_float(pairs)...)) |
             u64{as_bits(operation(as_float(pairs >> 32)...))} << 32;
    });
  }
  if (type.kind == Type::f64) {
    return decoder.lanewise<kInputs>(
        [operation](auto... bits) { return as_bits(operation(as_double(bits)...)); });
  }
  decoder.demand(type.kind == Type::f32);
  return decoder.lanewise<kInputs>([operation, flush = decoder.take("ftz")](auto... bits) {
    return result_bits(flushed(flush, operation(flushed(flush, as_float(bits))...)));
  });
}

template <std::size_t kInputs, class Operation>
Action rounded(Decoder& decoder, Operation operation) {
  const std::string_view rounding = decoder.has("f16x2") || decoder.has("bf16x2")
                                        ? decoder.take_any({"rn"})
                                        : decoder.take_any({"rn", "rz", "rm", "rp"});
  return with_rounding(rounding, arithmetic<kInputs>(decoder, operation));
}

template <class Operation>
Action approximated(Decoder& decoder, Operation operation) {
  decoder.require({"approx"});
  if (!decoder.has("f64") || !decoder.take("ftz")) return arithmetic<1>(decoder, operation);
  // This form reads and writes only a double's upper word.
  decoder.require({"f64"});
  return decoder.lanewise<1>([operation](u64 a) {
    constexpr u64 kUpperWord = ~u64{0} << 32;
    const double result = flushed(true, operation(flushed(true, as_double(a & kUpperWord))));
    return (std::isnan(result) ? ~u64{0} >> 1 : as_bits(result)) & kUpperWord;
  });
}

template <class Operation>
Action rounded_or_approximated(Decoder& decoder, Operation operation) {
  return decoder.has("approx") ? approximated(decoder, operation) : rounded<1>(decoder, operation);
}

Action divide_floats(Decoder& decoder) {
  if (decoder.take("full")) return arithmetic<2>(decoder, std::divides<>());
  if (!decoder.take("approx")) return rounded<2>(decoder, std::divides<>());
  // It multiplies by the reciprocal, which it flushes to zero.
  return arithmetic<2>(
      decoder, [](auto a, auto b) { return a / (std::abs(b) > 0x1p126F ? b * INFINITY : b); });
}

Action extremum(Decoder& decoder) {
  const bool keep_nan = decoder.take("NaN");
  if (keep_nan) decoder.demand_target(80, false);
  const auto pick = [keep_nan, larger = decoder.name() == "max"](auto a, auto b) {
    if (std::isnan(a) || std::isnan(b)) return keep_nan ? NAN : std::isnan(a) ? b : a;
    return (a == b ? std::signbit(b) : a > b) == larger ? a : b;
  };
  if (decoder.operand_count() == 3) return arithmetic<2>(decoder, pick);
  decoder.demand_target(100, false);
  return arithmetic<3>(decoder, [pick](auto a, auto b, auto c) { return pick(pick(a, b), c); });
}

Action compare_floats(Decoder& decoder) {
  std::string_view relation = decoder.take_next();
  const bool if_unordered = relation.ends_with('u') || relation == "nan";
  if (relation.ends_with('u')) relation.remove_suffix(1);
  if (decoder.take("f64")) return comparison<double>(decoder, relation, as_double, if_unordered);
  decoder.require({"f32"});
  return comparison<float>(decoder, relation, as_float, if_unordered);
}

Action compare_pairs(Decoder& decoder) {
  decoder.require({"geu", "u32", "f16x2"});
  return decoder.lanewise<2>([](u64 a, u64 b) {
    const auto half = [&](int shift) -> u64 {
      return widen(Half::f16, a >> shift) < widen(Half::f16, b >> shift) ? 0 : u64{0xffff} << shift;
    };
    return half(0) | half(16);
  });
}

Action fused_multiply_add(Decoder& decoder) {
  return rounded<3>(decoder, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
}

Action hyperbolic_tangent(Decoder& decoder) {
  decoder.demand_target(75, false);
  return approximated(decoder, [](auto a) { return std::tanh(a); });
}

Action copy_sign(Decoder& decoder) {
  const Type type = decoder.take_type();
  decoder.demand(type.is_float_or_double());
  return decoder.lanewise<2>([sign = u64{1} << (type.bits - 1)](u64 from, u64 to) {
    return (from & sign) | (to & ~sign);
  });
}

}  // namespace

const InstructionSet& float_instructions() {
  static const InstructionSet set{
      {"add", [](Decoder& d) { return rounded<2>(d, std::plus<>()); }},
      {"sub", [](Decoder& d) { return rounded<2>(d, std::minus<>()); }},
      {"mul", [](Decoder& d) { return rounded<2>(d, std::multiplies<>()); }},
      {"div", divide_floats},
      {"fma", fused_multiply_add},
      {"min", extremum},
      {"max", extremum},
      {"neg", [](Decoder& d) { return arithmetic<1>(d, std::negate<>()); }},
      {"abs", [](Decoder& d) { return arithmetic<1>(d, [](auto a) { return std::abs(a); }); }},
      {"copysign", copy_sign},
      {"rcp", [](Decoder& d) { return rounded_or_approximated(d, [](auto a) { return 1 / a; }); }},
      {"sqrt",
       [](Decoder& d) { return rounded_or_approximated(d, [](auto a) { return std::sqrt(a); }); }},
      {"rsqrt",
       [](Decoder& d) { return approximated(d, [](auto a) { return 1 / std::sqrt(a); }); }},
      {"ex2", [](Decoder& d) { return approximated(d, [](auto a) { return std::exp2(a); }); }},
      {"lg2", [](Decoder& d) { return approximated(d, [](auto a) { return std::log2(a); }); }},
      {"sin", [](Decoder& d) { return approximated(d, [](auto a) { return std::sin(a); }); }},
      {"cos", [](Decoder& d) { return approximated(d, [](auto a) { return std::cos(a); }); }},
      {"tanh", hyperbolic_tangent},
      {"set", compare_pairs},
      {"setp", compare_floats},
  };
  return set;
}

}  // namespace attnjit::emulator
