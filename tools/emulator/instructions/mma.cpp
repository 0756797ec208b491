// A warp's own products, mma.sync.

#include <fmt/format.h>

#include "tools/emulator/instructions/tensor_core.hpp"

namespace attnjit::emulator {
namespace {

Action multiply_fragments(Decoder& decoder) {
  const std::vector<Register>& d = decoder.operand(0).registers;
  const std::vector<Register>& a = decoder.operand(1).registers;
  const std::vector<Register>& b = decoder.operand(2).registers;
  const std::vector<Register>& c = decoder.operand(3).registers;
  const Factors factors(decoder);
  const std::size_t depth = b.size() * 16 / factors.bytes();
  decoder.require({"sync", "aligned", fmt::format("m16n8k{}", depth), "row", "col",
                   factors.sum_type(), factors.sum_type()});
  decoder.demand(d.size() == 4 && c.size() == 4 && a.size() == 2 * b.size() && b.size() <= 2);
  decoder.demand(factors.bytes() > 1 || b.size() == 2);
  decoder.demand_target(factors.is_e4m3() ? 89 : factors.is_f16() && depth == 8 ? 75 : 80, false);
  return whole_warp([=, &d, &a, &b, &c](Warp& warp, LaneMask /*lanes*/) {
    std::array<Strip, 2> rows;
    Strip columns;
    for (std::size_t i = 0; i < a.size(); ++i)
      factors.read(rows[i % 2], warp.registers[a[i]], i / 2);
    for (std::size_t i = 0; i < b.size(); ++i) factors.read(columns, warp.registers[b[i]], i);
    std::array<Lanes, 4> results;
    for (std::size_t row = 0; row < 16; ++row) {
      const auto held = [&](std::size_t i) { return row / 8 * 2 + i % 2; };
      const auto lane = [&](std::size_t i) { return row % 8 * 4 + i / 2; };
      Sums sums;
      for (std::size_t i = 0; i < 8; ++i) sums[i] = warp.registers[c[held(i)]][lane(i)];
      factors.add_products(sums, rows[row / 8], row % 8, columns, depth);
      for (std::size_t i = 0; i < 8; ++i) results[held(i)][lane(i)] = sums[i];
    }
    for (std::size_t i = 0; i < 4; ++i) warp.registers[d[i]] = results[i];
    return Outcome::next;
  });
}

}  // namespace

const InstructionSet& mma_instructions() {
  static const InstructionSet set{{"mma", multiply_fragments}};
  return set;
}

}  // namespace attnjit::emulator
