// Where each token of a sequence lies on its grid, and what it sees there.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "attnjit/neighbourhood.hpp"

namespace attnjit::grids {

// A grid with fewer axes gets leading ones of size one.
inline constexpr int kAxes = 3;
using Point = std::array<std::int64_t, kAxes>;

struct Box {
  Point begin, end;

  [[nodiscard]] std::int64_t tokens() const;
  [[nodiscard]] bool meets(const Box& other) const;
  [[nodiscard]] bool contains(const Box& other) const;
};

// Consecutive tokens. However many they are, those on the grid fill a few boxes.
struct Stretch {
  std::vector<Box> boxes;
  bool has_text = false;
};

// Both constructors throw std::invalid_argument for bad sizes.
struct TokenGrid {
  explicit TokenGrid(const Neighbourhood& given);

  // It may end past the last token.
  [[nodiscard]] Stretch stretch(std::int64_t begin, std::int64_t end) const;

  Point sizes;
  Point tile;  // row-major order is one tile
  std::int64_t text_before;
  std::int64_t tokens;  // with the text
};

// The keys that some query of a box sees, and those that all of them see.
struct Sight {
  Box of_some, of_all;
};

struct Windows {
  Windows(const Neighbourhood& given, const TokenGrid& grid);

  [[nodiscard]] Sight sight(const Box& queries) const;

  Point step;
  Point steps;       // in a window
  Point last_start;  // in steps
};

}  // namespace attnjit::grids
