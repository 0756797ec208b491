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
  constexpr std::int64_t kLag = 2;
  const std::int64_t planes = shape.batch * shape.key_heads();
  const std::int64_t tiles = divide_up(shape.keys, schedule.block_m);
  const std::int64_t steps = divide_up(queries_met(shape, schedule.block_m), schedule.block_n) *
                             (shape.heads() / shape.key_heads());
  const std::int64_t together = std::min(divide_up(kLag * blocks, steps), planes);
  // Causal tiles get shorter, so planes that started together would end in a rush, each tile
  // waiting for the one before. They start one after the other instead, which keeps the pace even.
  // The last must be enough to even out their own longest tiles.
  const bool is_causal = shape.band == BandKind::causal;
  const std::int64_t period = is_causal ? std::max<std::int64_t>(tiles / together, 1) : tiles;
  const std::int64_t last = is_causal ? divide_up(3 * blocks, 2 * tiles) : divide_up(together, 2);
  return {.items = static_cast<unsigned>(planes * tiles),
          .planes = static_cast<unsigned>(planes),
          .tiles_per_plane = static_cast<unsigned>(tiles),
          .first_planes = static_cast<unsigned>(together),
          .period = divisor_of(period),
          .each_period = static_cast<unsigned>(
              std::max<std::int64_t>((together * period + tiles / 2) / tiles, 1)),
          .last_planes = static_cast<unsigned>(std::min(last, planes)),
          .heads = divisor_of(shape.key_heads())};
}

}  // namespace attnjit::runtime::hopper
