// Floating-point arithmetic. Instructions that hardware approximates are computed in full.

#include <algorithm>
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
  if (type.kind == Type::f32_pair) {
    decoder.demand_target(100, false);
    return decoder.lanewise<kInputs>([operation](auto... pairs) {
      return as_bits(operation(as_float(pairs)...)) |
             u64{as_bits(operation(as_float(pairs >> 32)...))} << 32;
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

float multiply_towards_zero(float a, float b) {
  const double exact = double{a} * b;
  const auto nearest = static_cast<float>(exact);
  return std::abs(nearest) > std::abs(exact) ? std::nextafter(nearest, 0.F) : nearest;
}

Action multiply_floats(Decoder& decoder) {
  if (decoder.take("rz")) return arithmetic<2>(decoder, multiply_towards_zero);
  return arithmetic<2>(decoder, std::multiplies<>());
}

Action add(Decoder& decoder) {
  if (decoder.take("rm")) return arithmetic<2>(decoder, add_rounding_down);
  return arithmetic<2>(decoder, std::plus<>());
}

Action extremum(Decoder& decoder) {
  const bool keep_nan = decoder.take("NaN");
  if (keep_nan) decoder.demand_target(80, false);
  const auto pick = [keep_nan, larger = decoder.name() == "max"](float a, float b) {
    if (std::isnan(a) || std::isnan(b)) return keep_nan ? NAN : std::isnan(a) ? b : a;
    return (a > b) == larger ? a : b;
  };
  if (decoder.operand_count() == 3) return arithmetic<2>(decoder, pick);
  decoder.demand_target(100, false);
  return arithmetic<3>(decoder, [pick](float a, float b, float c) { return pick(pick(a, b), c); });
}

Action compare_floats(Decoder& decoder) {
  std::string_view relation = decoder.take_next();
  const bool if_unordered = relation.ends_with('u') || relation == "nan";
  if (relation.ends_with('u')) relation.remove_suffix(1);
  decoder.require({"f32"});
  return comparison<float>(decoder, relation, as_float, if_unordered);
}

Action compare_pairs(Decoder& decoder) {
  decoder.require({"geu", "u32", "bf16x2"});
  decoder.demand_target(90, false);
  return decoder.lanewise<2>([](u64 a, u64 b) {
    const auto half = [&](int shift) -> u64 {
      return widen(Half::bf16, a >> shift) < widen(Half::bf16, b >> shift) ? 0
                                                                           : u64{0xffff} << shift;
    };
    return half(0) | half(16);
  });
}

Action round_to_tf32(Decoder& decoder) {
  const bool to_even = decoder.take_any({"rn", "rna"}) == "rn";
  decoder.demand_target(to_even ? 90 : 80, false);
  decoder.require({"f32"});
  return decoder.lanewise<1>([to_even](u64 a) {
    const u64 half = to_even ? 0xfff + (a >> 13 & 1) : 0x1000;
    return (std::isnan(as_float(a)) ? 0x7fffffff : a + half) & kTf32Bits;
  });
}

Action convert_floats(Decoder& decoder) {
  if (decoder.take("tf32")) return round_to_tf32(decoder);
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
  decoder.demand(from.kind == Type::f32);
  if (to.kind == Type::half && to.format == Half::f16) {
    return decoder.lanewise<1>([](u64 a) { return narrow(Half::f16, as_float(a)); });
  }
  decoder.demand(to.kind == Type::half_pair);
  decoder.demand_target(80, false);
  const float largest = !decoder.take("satfinite") ? INFINITY
                        : to.format == Half::f16   ? 65504.F
                                                   : 0x1.fep127F;
  return decoder.lanewise<2>([to, largest](u64 high, u64 low) {
    return pack(to.format, std::clamp(as_float(low), -largest, largest),
                std::clamp(as_float(high), -largest, largest));
  });
}

Action fused_multiply_add(Decoder& decoder) {
  return arithmetic<3>(decoder, [](float a, float b, float c) { return std::fma(a, b, c); });
}

}  // namespace

const InstructionSet& float_instructions() {
  static const InstructionSet set{
      {"add", add},
      {"sub", [](Decoder& d) { return arithmetic<2>(d, std::minus<>()); }},
      {"mul", multiply_floats},
      {"fma", fused_multiply_add},
      {"min", extremum},
      {"max", extremum},
      {"neg", [](Decoder& d) { return arithmetic<1>(d, std::negate<>()); }},
      {"abs", [](Decoder& d) { return arithmetic<1>(d, [](float a) { return std::abs(a); }); }},
      {"rcp", [](Decoder& d) { return arithmetic<1>(d, [](float a) { return 1 / a; }); }},
      {"ex2", [](Decoder& d) { return arithmetic<1>(d, [](float a) { return std::exp2(a); }); }},
      {"lg2", [](Decoder& d) { return arithmetic<1>(d, [](float a) { return std::log2(a); }); }},
      {"set", compare_pairs},
      {"setp", compare_floats},
      {"cvt", convert_floats},
  };
  return set;
}

}  // namespace attnjit::emulator
