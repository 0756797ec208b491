// Warpgroup products. Each warp computes its own 16 rows, and only when it waits for them: until
// then the accumulator is stale, and the operands must stay as they were.

#include <cstring>

#include "tools/emulator/fault.hpp"
#include "tools/emulator/instructions/tensor_core.hpp"

namespace attnjit::emulator {
namespace {

constexpr std::size_t kStepBytes = 32;
constexpr int kWarpRows = 16;
constexpr int kCore = 8;  // a core matrix is 8 chunks of 16 bytes

class Descriptor {
 public:
  Descriptor(std::uint64_t bits, bool transposed)
      : start_(bits % 0x4000 * 16),
        leading_((bits >> 16) % 0x4000 * 16),
        stride_((bits >> 32) % 0x4000 * 16),
        width_(bits >> 62 == 0 ? 16 : 256 >> (bits >> 62)),
        transposed_(transposed) {
    if (width_ == 16 || (bits >> 49 & 7) != 0) {
      throw Fault(CUDA_ERROR_NOT_SUPPORTED,
                  "the emulator models only swizzled descriptors with no base offset");
    }
  }

  [[nodiscard]] Strip strip(SharedMemory& shared, Factors format, std::size_t index) const {
    Strip values;
    for (std::size_t core = 0; core < 2; ++core) {
      for (std::size_t line = 0; line < kCore; ++line) {
        std::array<std::uint16_t, kCore> chunk{};
        const std::uint64_t address = start_ + line * width_ + core_offset(index, core);
        std::memcpy(chunk.data(), shared.chunk_for_async_read(swizzled(address, width_)),
                    sizeof chunk);
        for (std::size_t i = 0; i < kCore; ++i) {
          const std::size_t depth = kCore * core + i;
          if (format.bytes() == 1) {
            values[2 * depth][line] = format.value(chunk[i]);
            values[2 * depth + 1][line] = format.value(chunk[i] >> 8);
          } else {
            (transposed_ ? values[kCore * core + line][i] : values[depth][line]) =
                format.value(chunk[i]);
          }
        }
      }
    }
    return values;
  }

 private:
  [[nodiscard]] std::uint64_t core_offset(std::size_t strip, std::size_t depth_core) const {
    if (!transposed_) return strip * stride_ + depth_core * 16;
    const std::size_t strips_in_panel = width_ / 16;
    return strip / strips_in_panel * leading_ + strip % strips_in_panel * 16 + depth_core * stride_;
  }

  std::uint64_t start_, leading_, stride_;
  unsigned width_;
  bool transposed_;
};

struct Product {
  Factors format;
  const std::vector<Register>& accumulator;
  const std::vector<Register>& a_registers;
  std::optional<Descriptor> a;
  Descriptor b;
  bool accumulate;

  [[nodiscard]] std::array<Strip, 2> left_rows(Warp& warp) const {
    if (a) {
      const std::size_t first = warp.index % 4 * std::size_t{2};
      return {a->strip(warp.block.shared, format, first),
              a->strip(warp.block.shared, format, first + 1)};
    }
    std::array<Strip, 2> rows;
    for (std::size_t i = 0; i < 4; ++i)
      format.read(rows[i % 2], warp.registers[a_registers[i]], i / 2);
    return rows;
  }

  void run(Warp& warp) const {
    const std::array<Strip, 2> rows = left_rows(warp);
    for (std::size_t strip = 0; strip < accumulator.size() / 4; ++strip) {
      const Strip columns = b.strip(warp.block.shared, format, strip);
      for (int row = 0; row < kWarpRows; ++row) {
        const auto cell = [&](int i) -> std::uint64_t& {
          return warp.registers[accumulator[4 * strip + (row / kCore * 2 + i % 2)]]
                               [row % kCore * 4 + i / 2];
        };
        Sums sums{};
        for (int i = 0; i < kCore && accumulate; ++i) sums[i] = cell(i);
        format.add_products(sums, rows[row / kCore], row % kCore, columns,
                            kStepBytes / format.bytes());
        for (int i = 0; i < kCore; ++i) cell(i) = sums[i];
      }
    }
  }
};

std::uint64_t uniform(const Warp& warp, Register source) {
  const Lanes& values = warp.registers[source];
  for (const std::uint64_t value : values) {
    if (value != values[0])
      throw Fault(CUDA_ERROR_LAUNCH_FAILED, "lanes disagree on a wgmma operand");
  }
  return values[0];
}

// Operands: d, a, b, accumulate, 1, 1, transpose a (if a is a descriptor), transpose b. Bytes are
// never transposed, and integers also lack the two signs.
Action multiply_tiles(Decoder& decoder) {
  const std::vector<Register>& d = decoder.operand(0).registers;
  const std::vector<Register>& a = decoder.operand(1).registers;
  const Factors format(decoder);
  const std::size_t columns = 2 * d.size();
  decoder.require({"mma_async", fmt::format("m64n{}k{}", columns, kStepBytes / format.bytes()),
                   format.sum_type()});
  const bool has_halves = format.bytes() == 2;
  const std::size_t flags = has_halves ? (a.size() == 1 ? 4 : 3) : format.is_integer() ? 0 : 2;
  decoder.demand(format.bytes() <= 2 && (a.size() == 1 || a.size() == 4) &&
                 decoder.operand_count() == 4 + flags);
  decoder.demand(format.is_integer()
                     ? columns <= 32 || columns % 16 == 0
                     : decoder.operand(4).number == 1 && decoder.operand(5).number == 1);
  const bool transpose_a = has_halves && decoder.operand(6).number != 0;
  const bool transpose_b = has_halves && decoder.operand(3 + flags).number != 0;
  return [=, &d, &a, b = decoder.scalar(2), accumulate = decoder.scalar(3)](Warp& warp, LaneMask) {
    const Product product{
        format,
        d,
        a,
        a.size() == 1 ? std::optional(Descriptor(uniform(warp, a[0]), transpose_a)) : std::nullopt,
        Descriptor(uniform(warp, b), transpose_b),
        (uniform(warp, accumulate) & 1) != 0};
    warp.product_groups.back().emplace_back([product, &warp] { product.run(warp); });
    return Outcome::next;
  };
}

Action commit_products() {
  return [](Warp& warp, LaneMask /*lanes*/) {
    warp.product_groups.emplace_back();
    return Outcome::yield;
  };
}

Action wait_for_products(std::size_t pending) {
  return [pending](Warp& warp, LaneMask /*lanes*/) {
    for (; warp.product_groups.size() > pending + 1; warp.product_groups.pop_front()) {
      for (const auto& product : warp.product_groups.front()) product();
    }
    return Outcome::next;
  };
}

Action warpgroup(Decoder& decoder) {
  decoder.demand_target(90, true);
  decoder.require({"sync", "aligned"});
  if (decoder.take("fence")) return whole_warp([](Warp&, LaneMask) { return Outcome::next; });
  if (decoder.take("commit_group")) return whole_warp(commit_products());
  if (decoder.take("wait_group")) return whole_warp(wait_for_products(decoder.operand(0).number));
  return whole_warp(multiply_tiles(decoder));
}

}  // namespace

const InstructionSet& wgmma_instructions() {
  static const InstructionSet set{{"wgmma", warpgroup}};
  return set;
}

}  // namespace attnjit::emulator
