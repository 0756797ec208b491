// Floating-point arithmetic. Instructions that hardware approximates are computed in full.

#include <cfloat>
#include <cmath>

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

using u64 = std::uint64_t;

u64 pack(Half format, float low, float high) {
  return narrow(format, low) | u64{narrow(format, high)} << 16;
}

template <std::size_t kInputs, class Operation>
Action arithmetic(Decoder& decoder, Operation operation) {
  const Type type = decoder.take_type();
  decoder.take_any({"rn", "approx"});
  if (type.kind == Type::half_pair) {
    // Rounding twice, through float, is harmless for the products that kernels use.
    decoder.demand(decoder.name() == "mul");
    return decoder.lanewise<kInputs>([operation, format = type.format](auto... pairs) {
      return pack(format, operation(widen(format, pairs)...),
                  operation(widen(format, pairs >> 16)...));
    });
  }
  decoder.demand(type.kind == Type::f32);
  const auto flushed = [flush = decoder.take("ftz")](float x) {
    return flush && std::abs(x) < FLT_MIN ? std::copysign(0.F, x) : x;
  };
  return decoder.lanewise<kInputs>([=](auto... bits) {
    const float result = flushed(operation(flushed(as_float(bits))...));
    return std::isnan(result) ? 0x7fffffff : as_bits(result);
  });
}

float add_rounding_down(float a, float b) {
  const float sum = a + b;
  const float b_part = sum - a;
  const float error = (a - (sum - b_part)) + (b - b_part);
  return error < 0 ? std::nextafter(sum, -INFINITY) : sum;
}

Action add(Decoder& decoder) {
  if (decoder.take("rm")) return arithmetic<2>(decoder, add_rounding_down);
  return arithmetic<2>(decoder, std::plus<>());
}

Action extremum(Decoder& decoder) {
  const bool keep_nan = decoder.take("NaN");
  return arithmetic<2>(decoder, [keep_nan, larger = decoder.name() == "max"](float a, float b) {
    if (std::isnan(a) || std::isnan(b)) return keep_nan ? NAN : std::isnan(a) ? b : a;
    return (a > b) == larger ? a : b;
  });
}

Action compare(Decoder& decoder) {
  std::string_view relation = decoder.take_next();
  const bool if_unordered = relation.ends_with('u') || relation == "nan";
  if (relation.ends_with('u')) relation.remove_suffix(1);
  decoder.require({"f32"});
  return comparison<float>(decoder, relation, as_float, if_unordered);
}

Action compare_pairs(Decoder& decoder) {
  decoder.require({"geu", "u32", "bf16x2"});
  return decoder.lanewise<2>([](u64 a, u64 b) {
    const auto half = [&](int shift) -> u64 {
      return widen(Half::bf16, a >> shift) < widen(Half::bf16, b >> shift) ? 0
                                                                           : u64{0xffff} << shift;
    };
    return half(0) | half(16);
  });
}

Action convert(Decoder& decoder) {
  const Type to = decoder.take_type();
  const Type from = decoder.take_type();
  if (to.kind == Type::f32 && from.kind == Type::half) {
    return decoder.lanewise<1>([from](u64 a) { return as_bits(widen(from.format, a)); });
  }
  decoder.require({"rn"});
  if (to.kind == Type::f32 && from.is_integer()) {
    return decoder.lanewise<1>([from](u64 a) {
      return as_bits(from.is_signed() ? float(std::int64_t(from.extend(a)))
                                      : float(from.extend(a)));
    });
  }
  decoder.demand(to.kind == Type::half_pair && from.kind == Type::f32);
  return decoder.lanewise<2>(
      [to](u64 high, u64 low) { return pack(to.format, as_float(low), as_float(high)); });
}

Action fused_multiply_add(Decoder& decoder) {
  return arithmetic<3>(decoder, [](float a, float b, float c) { return std::fma(a, b, c); });
}

}  // namespace

const InstructionSet& float_instructions() {
  static const InstructionSet set{
      {"add", add},
      {"sub", [](Decoder& d) { return arithmetic<2>(d, std::minus<>()); }},
      {"mul", [](Decoder& d) { return arithmetic<2>(d, std::multiplies<>()); }},
      {"fma", fused_multiply_add},
      {"min", extremum},
      {"max", extremum},
      {"neg", [](Decoder& d) { return arithmetic<1>(d, std::negate<>()); }},
      {"abs", [](Decoder& d) { return arithmetic<1>(d, [](float a) { return std::abs(a); }); }},
      {"rcp", [](Decoder& d) { return arithmetic<1>(d, [](float a) { return 1 / a; }); }},
      {"ex2", [](Decoder& d) { return arithmetic<1>(d, [](float a) { return std::exp2(a); }); }},
      {"lg2", [](Decoder& d) { return arithmetic<1>(d, [](float a) { return std::log2(a); }); }},
      {"set", compare_pairs},
      {"setp", compare},
      {"cvt", convert},
  };
  return set;
}

}  // namespace attnjit::emulator
