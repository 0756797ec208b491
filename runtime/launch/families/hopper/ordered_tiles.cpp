#include "runtime/launch/families/hopper/ordered_tiles.hpp"

#include <algorithm>

#include "runtime/launch/arguments.hpp"

namespace attnjit::runtime::hopper {
namespace {

using generator::BandKind;

// That a tile of keys meets on average, in one head.
std::int64_t queries_met(const Shape& shape, std::int64_t tile_rows) {
  if (shape.band == BandKind::none) return shape.queries;
  const std::int64_t under_diagonal = std::max(shape.queries - shape.keys / 2, shape.queries / 2);
  return std::clamp<std::int64_t>(shape.window.left + shape.window.right + tile_rows, 1,
                                  std::max<std::int64_t>(under_diagonal, 1));
}

}  // namespace

kernel::OrderedTiles ordered_tiles(const Shape& shape, const generator::Schedule& schedule,
                                   std::int64_t blocks) {
  // A tile should start about so many steps after the one that it follows. Sooner, it waits for its
  // turns; later, their queries and sums leave L2.
  const double lag = shape.band == BandKind::causal ? 3 : 2.5;
  const std::int64_t planes = shape.batch * shape.key_heads();
  const std::int64_t tiles = divide_up(shape.keys, schedule.block_m);
  const std::int64_t steps = divide_up(queries_met(shape, schedule.block_m), schedule.block_n) *
                             (shape.heads() / shape.key_heads());
  const auto wanted =
      1 + static_cast<std::int64_t>(lag * static_cast<double>(blocks) / static_cast<double>(steps));
  const std::int64_t section = planes / std::max<std::int64_t>((planes + wanted / 2) / wanted, 1);
  // Causal tiles get shorter, and the last section's must be enough to even out its first ones.
  const std::int64_t fewest_last =
      shape.band == BandKind::causal ? divide_up(2 * blocks, tiles) : 1;
  const std::int64_t before = (planes - std::clamp(fewest_last, section, planes)) / section;
  return {.items = static_cast<unsigned>(planes * tiles),
          .section_items = divisor_of(section * tiles),
          .section_planes = divisor_of(section),
          .last_planes = divisor_of(planes - before * section),
          .last_section = static_cast<unsigned>(before),
          .heads = divisor_of(shape.key_heads())};
}

}  // namespace attnjit::runtime::hopper
