// Moves between registers and memory.

#include <cstring>

#include "tools/emulator/instructions/decoder.hpp"

namespace attnjit::emulator {
namespace {

using u64 = std::uint64_t;

// Either side may be a vector, whose parts share the bits from the lowest up.
Action move(Decoder& decoder) {
  const int bits = decoder.take_type().bits;
  const std::vector<Register>& to = decoder.operand(0).registers;
  const std::vector<Register>& from = decoder.operand(1).registers;
  decoder.demand(!to.empty() && !from.empty());
  if (to.size() == from.size()) return decoder.lanewise<1>([](u64 a) { return a; });
  return [&to, &from, bits](Warp& warp, LaneMask lanes) {
    const Type part{Type::unsigned_integer, bits / static_cast<int>(from.size())};
    for_each_lane(lanes, [&](int lane) {
      u64 whole = 0;
      for (std::size_t i = 0; i < from.size(); ++i) {
        whole |= part.extend(warp.registers[from[i]][lane]) << i * part.bits;
      }
      for (std::size_t i = 0; i < to.size(); ++i) {
        warp.registers[to[i]][lane] = whole >> i * bits / to.size();
      }
    });
    return Outcome::next;
  };
}

Action select(Decoder& decoder) {
  decoder.take_type();
  return decoder.lanewise<3>([](u64 a, u64 b, u64 choice) { return (choice & 1) != 0 ? a : b; });
}

Action convert_address(Decoder& decoder) {
  const bool from_generic = decoder.take("to");
  const u64 window = window_of(decoder.take_space());
  decoder.require({"u64"});
  return decoder.lanewise<1>([=](u64 a) { return from_generic ? a - window : a + window; });
}

Action load_or_store(Decoder& decoder) {
  const bool store = decoder.name() == "st";
  const Space space = decoder.take_space();
  // Threads signal to each other with these.
  const bool is_ordered = decoder.take("relaxed") || decoder.take(store ? "release" : "acquire");
  decoder.demand(decoder.take_scope() == is_ordered);
  const bool signals = is_ordered || decoder.take("volatile");
  if (!signals) decoder.take("cg");
  if (!signals && !store) decoder.take("nc");
  decoder.take_any({"v2", "v4"});
  const Type type = decoder.take_type();
  const Operand& place = decoder.operand(store ? 0 : 1);
  const std::vector<Register>& values = decoder.operand(store ? 1 : 0).registers;
  return [=, &place, &values](Warp& warp, LaneMask lanes) {
    const std::size_t bytes = type.bits / 8;
    bool spins = false;
    for_each_lane(lanes, [&](int lane) {
      std::byte* data =
          warp.access(space, lane, warp.address(place, lane), bytes * values.size(), store);
      if (signals && !store) spins = warp.block.watchdog.poll(data, bytes * values.size());
      for (const Register value : values) {
        u64& held = warp.registers[value][lane];
        if (store) {
          std::memcpy(data, &held, bytes);
        } else {
          std::memcpy(&held, data, bytes);
          held = type.extend(held);
        }
        data += bytes;
      }
    });
    return spins ? Outcome::spin : signals && store ? Outcome::rest : Outcome::next;
  };
}

// Gives each lane, of an 8x8 matrix, the two elements that its transpose has in their place.
void transpose(Lanes& pairs) {
  const Lanes old = pairs;
  for (std::size_t lane = 0; lane < kWarpSize; ++lane) {
    const auto element = [&](std::size_t row) {
      return old[4 * row + lane / 8] >> lane / 4 % 2 * 16 & 0xffff;
    };
    pairs[lane] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
  }
}

Action transpose_matrix(Decoder& decoder) {
  decoder.require({"sync", "aligned", "m8n8", "trans", "b16"});
  decoder.demand_target(75, false);
  return whole_warp(
      [to = decoder.scalar(0), from = decoder.scalar(1)](Warp& warp, LaneMask /*lanes*/) {
        transpose(warp.registers[to] = warp.registers[from]);
        return Outcome::next;
      });
}

// Lane l names row l % 8 of matrix l / 8, and holds two elements of row l / 4 of each.
Action move_matrices(Decoder& decoder) {
  const bool store = decoder.name() == "stmatrix";
  const bool transposed = !store && decoder.take("trans");
  decoder.require({"sync", "aligned", "m8n8", "b16"});
  decoder.demand_target(store ? 90 : 75, false);
  decoder.take_any({"x1", "x2", "x4"});
  return whole_warp(
      [=, space = decoder.take_space(), &place = decoder.operand(store ? 0 : 1),
       &words = decoder.operand(store ? 1 : 0).registers](Warp& warp, LaneMask /*lanes*/) {
        std::array<std::byte*, kWarpSize> rows{};
        for (int lane = 0; lane < 8 * std::ssize(words); ++lane) {
          rows.at(lane) = warp.access(space, lane, warp.address(place, lane), 16, store);
        }
        for (std::size_t matrix = 0; matrix < words.size(); ++matrix) {
          for (std::size_t lane = 0; lane < kWarpSize; ++lane) {
            void* const held = &warp.registers[words[matrix]][lane];
            void* const stored = rows[8 * matrix + lane / 4] + lane % 4 * 4;
            std::memcpy(store ? stored : held, store ? held : stored, 4);
          }
          if (transposed) transpose(warp.registers[words[matrix]]);
        }
        return Outcome::next;
      });
}

// There is no cache to steer.
Action create_policy(Decoder& decoder) {
  decoder.require({"fractional", "b64"});
  decoder.demand(
      !decoder.take_any({"L2::evict_first", "L2::evict_normal", "L2::evict_last"}).empty());
  decoder.demand_target(80, false);
  decoder.demand(decoder.operand_count() <= 2);
  return [policy = decoder.scalar(0)](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) { warp.registers[policy][lane] = 0; });
    return Outcome::next;
  };
}

// A hint, but one for memory outside every tensor is a mistake all the same.
Action prefetch_line(Decoder& decoder) {
  if (decoder.take("tensormap")) return [](Warp&, LaneMask) { return Outcome::next; };
  decoder.require({"global", "L2"});
  return [&place = decoder.operand(0)](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      static_cast<void>(warp.access(Space::global, lane, warp.address(place, lane), 1, false));
    });
    return Outcome::next;
  };
}

}  // namespace

const InstructionSet& move_instructions() {
  static const InstructionSet set{
      {"mov", move},
      {"selp", select},
      {"cvta", convert_address},
      {"ld", load_or_store},
      {"st", load_or_store},
      {"prefetch", prefetch_line},
      {"createpolicy", create_policy},
      {"ldmatrix", move_matrices},
      {"stmatrix", move_matrices},
      {"movmatrix", transpose_matrix},
  };
  return set;
}

}  // namespace attnjit::emulator
