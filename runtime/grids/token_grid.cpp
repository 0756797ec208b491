#include "runtime/grids/token_grid.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/call/shape.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::grids {
namespace {

using runtime::divide_up;
using runtime::kLongestSequence;
using runtime::refuse;

Point point_of(const char* name, const std::vector<std::int64_t>& sizes, std::size_t axes) {
  if (sizes.size() != axes)
    refuse("{}: expected a size for each of the grid's {} axes, found {}", name, axes, sizes);
  const auto [least, most] = std::minmax_element(sizes.begin(), sizes.end());
  if (*least < 1 || *most > kLongestSequence)
    refuse("{}: expected sizes from 1 to {}, found {}", name, kLongestSequence, sizes);
  Point point{1, 1, 1};
  std::copy_backward(sizes.begin(), sizes.end(), point.end());
  return point;
}

Point grid_sizes(const std::vector<std::int64_t>& grid) {
  if (grid.empty() || grid.size() > kAxes) refuse("grid: expected 1 to 3 axes, found {}", grid);
  return point_of("grid", grid, grid.size());
}

std::int64_t count_tokens(const Neighbourhood& given) {
  for (const auto& [name, count] :
       {std::pair("text_before", given.text_before), {"text_after", given.text_after}}) {
    if (count < 0) refuse("{}: expected a count from 0 up, found {}", name, count);
  }
  // Floats cannot overflow, and are exact near the limit.
  double tokens = 1;
  for (const std::int64_t size : given.grid) tokens *= static_cast<double>(size);
  tokens += static_cast<double>(given.text_before) + static_cast<double>(given.text_after);
  if (tokens > kLongestSequence)
    refuse("grid: expected {} tokens at most with the text, found {:.0f}", kLongestSequence,
           tokens);
  return static_cast<std::int64_t>(tokens);
}

// This defines the order of tokens. Each level cuts a box into pieces that follow each other: the
// first three into tiles along each axis in turn, and the next three into single tokens. `begin`
// and `end` count from the box's first token.
void add_boxes(const Box& box, const Point& tile, int level, std::int64_t begin, std::int64_t end,
               std::vector<Box>& boxes) {
  const int axis = level % kAxes;
  const std::int64_t thickness = level < kAxes ? tile[axis] : 1;
  const std::int64_t in_piece = box.tokens() / (box.end[axis] - box.begin[axis]) * thickness;
  while (begin < end) {
    const std::int64_t before = begin / in_piece * in_piece;
    const std::int64_t pieces =
        begin == before ? std::max<std::int64_t>((end - begin) / in_piece, 1) : 1;
    Box part = box;
    part.begin[axis] += begin / in_piece * thickness;
    part.end[axis] = std::min(part.begin[axis] + pieces * thickness, box.end[axis]);
    const std::int64_t stop = std::min(end, before + part.tokens());
    if (stop - begin == part.tokens()) {
      boxes.push_back(part);
    } else {
      add_boxes(part, tile, level + 1, begin - before, stop - before, boxes);
    }
    begin = stop;
  }
}

}  // namespace

std::int64_t Box::tokens() const {
  return (end[0] - begin[0]) * (end[1] - begin[1]) * (end[2] - begin[2]);
}

bool Box::meets(const Box& other) const {
  for (int axis = 0; axis < kAxes; ++axis) {
    if (other.end[axis] <= begin[axis] || other.begin[axis] >= end[axis]) return false;
  }
  return true;
}

bool Box::contains(const Box& other) const {
  for (int axis = 0; axis < kAxes; ++axis) {
    if (other.begin[axis] < begin[axis] || other.end[axis] > end[axis]) return false;
  }
  return true;
}

TokenGrid::TokenGrid(const Neighbourhood& given)
    : sizes(grid_sizes(given.grid)),
      tile(given.tile.empty() ? sizes : point_of("tile", given.tile, given.grid.size())),
      text_before(given.text_before),
      tokens(count_tokens(given)) {
  // The mask function multiplies these in 32 bits.
  for (int axis = 0; axis < kAxes; ++axis) tile[axis] = std::min(tile[axis], sizes[axis]);
}

Stretch TokenGrid::stretch(std::int64_t begin, std::int64_t end) const {
  const Box whole{{}, sizes};
  begin -= text_before;
  end = std::min(end, tokens) - text_before;
  Stretch found{.boxes = {}, .has_text = begin < 0 || end > whole.tokens()};
  add_boxes(whole, tile, 0, std::max<std::int64_t>(begin, 0), std::min(end, whole.tokens()),
            found.boxes);
  return found;
}

Windows::Windows(const Neighbourhood& given, const TokenGrid& grid)
    : step(given.step.empty() ? Point{1, 1, 1} : point_of("step", given.step, given.grid.size())),
      steps(),
      last_start() {
  const Point window = point_of("window", given.window, given.grid.size());
  for (int axis = 0; axis < kAxes; ++axis) {
    if (window[axis] % step[axis] != 0) {
      refuse("window: expected multiples of the step {}, found {}; both count tokens, not tiles",
             given.step, given.window);
    }
    steps[axis] = window[axis] / step[axis];
    last_start[axis] = divide_up(grid.sizes[axis], step[axis]) - steps[axis];
    if (last_start[axis] < 0) {
      refuse("window: expected sizes up to the grid's {}{}, found {}", given.grid,
             given.step.empty() ? "" : " rounded up to whole steps", given.window);
    }
  }
}

// A later query's window never starts earlier, nor past the end of its neighbour's. So the two
// corners of the box decide.
Sight Windows::sight(const Box& queries) const {
  Sight found{};
  for (int axis = 0; axis < kAxes; ++axis) {
    const auto start = [&](std::int64_t query) {
      return step[axis] *
             std::clamp<std::int64_t>(query / step[axis] - steps[axis] / 2, 0, last_start[axis]);
    };
    found.of_some.begin[axis] = start(queries.begin[axis]);
    found.of_all.begin[axis] = start(queries.end[axis] - 1);
    found.of_some.end[axis] = found.of_all.begin[axis] + steps[axis] * step[axis];
    found.of_all.end[axis] = found.of_some.begin[axis] + steps[axis] * step[axis];
  }
  return found;
}

}  // namespace attnjit::grids

std::vector<std::int64_t> attnjit::token_order(const Neighbourhood& sizes) {
  const grids::TokenGrid grid(sizes);
  std::vector<std::int64_t> order(grid.tokens);
  for (std::int64_t token = 0; token < grid.tokens; ++token) {
    const grids::Stretch one = grid.stretch(token, token + 1);
    order[token] = token;
    if (one.has_text) continue;
    const auto [z, y, x] = one.boxes.front().begin;
    order[token] = grid.text_before + (z * grid.sizes[1] + y) * grid.sizes[2] + x;
  }
  return order;
}
