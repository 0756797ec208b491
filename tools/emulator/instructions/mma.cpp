// A warp's own products, mma.sync.

#include <fmt/format.h>

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

// Eight rows of A, or columns of B, by depth.
using Strip = std::array<std::array<float, 8>, 16>;

struct Factors {
  bool is_tf32;
  Half format;

  // A register holds a word from each of eight rows, in the four lanes of that row's quad.
  void read(Strip& strip, const Lanes& words, std::size_t part) const {
    for (std::size_t lane = 0; lane < kWarpSize; ++lane) {
      const std::size_t word = 4 * part + lane % 4;
      if (is_tf32) {
        strip[word][lane / 4] = as_float(words[lane] & kTf32Bits);
      } else {
        strip[2 * word][lane / 4] = widen(format, words[lane]);
        strip[2 * word + 1][lane / 4] = widen(format, words[lane] >> 16);
      }
    }
  }
};

Action multiply_fragments(Decoder& decoder) {
  const std::vector<Register>& d = decoder.operand(0).registers;
  const std::vector<Register>& a = decoder.operand(1).registers;
  const std::vector<Register>& b = decoder.operand(2).registers;
  const std::vector<Register>& c = decoder.operand(3).registers;
  const std::string_view type = decoder.take_any({"f16", "bf16", "tf32"});
  const Factors factors{type == "tf32", type == "f16" ? Half::f16 : Half::bf16};
  const std::size_t depth = b.size() * (factors.is_tf32 ? 4 : 8);
  decoder.require(
      {"sync", "aligned", fmt::format("m16n8k{}", depth), "row", "col", "f32", type, "f32"});
  decoder.demand(d.size() == 4 && c.size() == 4 && a.size() == 2 * b.size() && b.size() <= 2);
  decoder.demand_target(type == "f16" && depth == 8 ? 75 : 80, false);
  return whole_warp([=, &d, &a, &b, &c](Warp& warp, LaneMask /*lanes*/) {
    std::array<Strip, 2> rows;
    Strip columns;
    for (std::size_t i = 0; i < a.size(); ++i)
      factors.read(rows[i % 2], warp.registers[a[i]], i / 2);
    for (std::size_t i = 0; i < b.size(); ++i) factors.read(columns, warp.registers[b[i]], i);
    std::array<Lanes, 4> results;
    for (std::size_t row = 0; row < 16; ++row) {
      std::array<float, 8> sums{};
      for (std::size_t k = 0; k < depth; ++k) {
        for (std::size_t i = 0; i < 8; ++i) sums[i] += rows[row / 8][k][row % 8] * columns[k][i];
      }
      for (std::size_t i = 0; i < 8; ++i) {
        const std::size_t held = row / 8 * 2 + i % 2;
        const std::size_t lane = row % 8 * 4 + i / 2;
        results[held][lane] = as_bits(as_float(warp.registers[c[held]][lane]) + sums[i]);
      }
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
