#include "runtime/grids/mask_function.hpp"

#include <fmt/format.h>

namespace attnjit::grids {
namespace {

// It has no branches, so that kernels find a token's place once for many scores. That is why text
// tokens get a place too.
constexpr const char* kNeighbourhoodText = R"cuda(// A neighbourhood on a grid of tokens.
struct Place { int z, y, x; };
const unsigned on_grid = grid_size_z * grid_size_y * grid_size_x;
const auto place_of = [&](unsigned token) {
  unsigned rest = min(token, on_grid - 1);
  const auto enter_tile = [&](int size, int tile, unsigned in_layer, unsigned& thickness) {
    const unsigned tiles = rest / (tile * in_layer);
    rest -= tiles * tile * in_layer;
    thickness = min(tile, size - int(tiles) * tile);
    return tiles * tile;
  };
  unsigned depth, height, width;
  const unsigned z = enter_tile(grid_size_z, grid_tile_z, grid_size_y * grid_size_x, depth);
  const unsigned y = enter_tile(grid_size_y, grid_tile_y, depth * grid_size_x, height);
  const unsigned x = enter_tile(grid_size_x, grid_tile_x, depth * height, width);
  const unsigned row = rest / width, layer = row / height;
  return Place{int(z + layer), int(y + row - layer * height), int(x + rest - row * width)};
};
const auto sees = [](int query, int key, int size, unsigned step, int steps) {
  const int last_start = int((size + step - 1) / step) - steps;
  const int start = max(min(int(query / step) - steps / 2, last_start), 0);
  return key - start * step < steps * step;  // unsigned, so an earlier key fails too
};
const unsigned query = q_idx - grid_start, key = kv_idx - grid_start;
const Place from = place_of(query), to = place_of(key);
return (query >= on_grid) | (key >= on_grid) |
       (sees(from.z, to.z, grid_size_z, grid_step_z, grid_steps_z) &
        sees(from.y, to.y, grid_size_y, grid_step_y, grid_steps_y) &
        sees(from.x, to.x, grid_size_x, grid_step_x, grid_steps_x));)cuda";

}  // namespace

Functions mask_function(const TokenGrid& grid, const Windows& windows) {
  Functions functions{.mask = kNeighbourhoodText, .scalars = {{"grid_start", grid.text_before}}};
  for (const auto& [name, point] : {std::pair("size", grid.sizes),
                                    {"tile", grid.tile},
                                    {"step", windows.step},
                                    {"steps", windows.steps}}) {
    for (int axis = 0; axis < kAxes; ++axis)
      functions.scalars.push_back({fmt::format("grid_{}_{}", name, "zyx"[axis]), point[axis]});
  }
  return functions;
}

}  // namespace attnjit::grids
