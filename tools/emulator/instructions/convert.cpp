// Conversions between types of numbers.

#include <algorithm>

#include "tools/emulator/instructions/decoder.hpp"
#include "tools/emulator/instructions/rounding.hpp"

namespace attnjit::emulator {
namespace {

using u64 = std::uint64_t;
using ToWhole = double (*)(double);

// Null if the instruction does not round to a whole number.
ToWhole take_whole_rounding(Decoder& decoder) {
  if (decoder.take("rni")) return [](double a) { return std::nearbyint(a); };
  if (decoder.take("rzi")) return [](double a) { return std::trunc(a); };
  if (decoder.take("rmi")) return [](double a) { return std::floor(a); };
  if (decoder.take("rpi")) return [](double a) { return std::ceil(a); };
  return nullptr;
}

std::string_view take_required_rounding(Decoder& decoder) {
  const std::string_view rounding = decoder.take_any({"rn", "rz", "rm", "rp"});
  decoder.demand(!rounding.empty());
  return rounding;
}

// A double holds the value of either type exactly.
auto float_reader(Type type, bool flush) {
  return [wide = type.kind == Type::f64, flush](u64 bits) {
    return wide ? as_double(bits) : double{flushed(flush, as_float(bits))};
  };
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

Action float_to_halves(Decoder& decoder, Type to) {
  decoder.require({"rn"});
  if (to.kind == Type::half && to.format == Half::f16) {
    return decoder.lanewise<1>([](u64 a) { return narrow(Half::f16, as_float(a)); });
  }
  decoder.demand(to.kind == Type::half_pair);
  decoder.demand_target(80, false);
  const float largest = !decoder.take("satfinite") ? INFINITY
                        : to.format == Half::f16   ? 65504.F
                                                   : 0x1.fep127F;
  return decoder.lanewise<2>([to, largest](u64 high, u64 low) {
    return narrow_pair(to.format, std::clamp(as_float(low), -largest, largest),
                       std::clamp(as_float(high), -largest, largest));
  });
}

template <class Float>
Action integer_to_float(Decoder& decoder, Type from) {
  return with_rounding(take_required_rounding(decoder), decoder.lanewise<1>([from](u64 a) {
    return as_bits(from.is_signed() ? Float(std::int64_t(from.extend(a))) : Float(from.extend(a)));
  }));
}

Action float_to_integer(Decoder& decoder, Type to, Type from) {
  const ToWhole to_whole = take_whole_rounding(decoder);
  decoder.demand(to_whole != nullptr);
  decoder.take("sat");  // it saturates anyway
  const u64 top_bit = u64{1} << (to.bits - 1);
  const u64 least = to.is_signed() ? -top_bit : 0;
  const u64 most = to.is_signed() ? top_bit - 1 : 2 * top_bit - 1;
  const u64 if_nan = from.kind == Type::f64 || to.bits == 64 ? to.extend(top_bit) : 0;
  return decoder.lanewise<1>([=, read = float_reader(from, decoder.take("ftz"))](u64 a) {
    const double whole = to_whole(read(a));
    if (std::isnan(whole)) return if_nan;
    if (whole >= static_cast<double>(most)) return most;
    if (whole <= static_cast<double>(static_cast<std::int64_t>(least))) return least;
    return whole < 0 ? -static_cast<u64>(-whole) : static_cast<u64>(whole);
  });
}

Action float_to_float(Decoder& decoder, Type to, Type from) {
  const std::string_view rounding = to.bits < from.bits ? take_required_rounding(decoder) : "";
  const ToWhole to_whole = to.bits == from.bits ? take_whole_rounding(decoder) : nullptr;
  const bool flush = decoder.take("ftz");
  const bool saturate = decoder.take("sat");
  return with_rounding(rounding, decoder.lanewise<1>([=, read = float_reader(from, flush)](u64 a) {
    const double value = to_whole != nullptr ? to_whole(read(a)) : read(a);
    const double result = saturate ? saturated(value) : value;
    return to.kind == Type::f64 ? as_bits(result)
                                : result_bits(flushed(flush, static_cast<float>(result)));
  }));
}

Action convert_float8(Decoder& decoder, Float8 type) {
  decoder.require({"rn"});
  decoder.demand_target(89, false);
  if (decoder.take("f16x2")) {
    return decoder.lanewise<1>(
        [type](u64 a) { return narrow_pair(Half::f16, type.value(a), type.value(a >> 8)); });
  }
  decoder.require({"satfinite", "f32"});
  return decoder.lanewise<2>([type](u64 high, u64 low) {
    return type.nearest(as_float(low)) | type.nearest(as_float(high)) << 8;
  });
}

Action convert(Decoder& decoder) {
  if (decoder.take("e4m3x2")) return convert_float8(decoder, kE4m3);
  if (decoder.take("e5m2x2")) return convert_float8(decoder, kE5m2);
  if (decoder.take("tf32")) return round_to_tf32(decoder);
  const Type to = decoder.take_type();
  const Type from = decoder.take_type();
  if (from.is_integer()) {
    if (to.kind == Type::f32) return integer_to_float<float>(decoder, from);
    if (to.kind == Type::f64) return integer_to_float<double>(decoder, from);
    decoder.demand(to.is_integer());
    return decoder.lanewise<1>([=](u64 a) { return to.extend(from.extend(a)); });
  }
  if (from.kind == Type::half && to.kind == Type::f32) {
    return decoder.lanewise<1>([from](u64 a) { return as_bits(widen(from.format, a)); });
  }
  decoder.demand(from.is_float_or_double());
  if (to.is_integer()) return float_to_integer(decoder, to, from);
  if (to.is_float_or_double()) return float_to_float(decoder, to, from);
  decoder.demand(from.kind == Type::f32);
  return float_to_halves(decoder, to);
}

}  // namespace

const InstructionSet& conversion_instructions() {
  static const InstructionSet set{{"cvt", convert}};
  return set;
}

}  // namespace attnjit::emulator
