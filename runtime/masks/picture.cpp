#include "runtime/masks/picture.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/call/shape.hpp"

namespace attnjit::runtime {
namespace {

constexpr std::int64_t kMostCells = 32;  // along each side

}  // namespace

Painter::Painter(std::int64_t queries, std::int64_t keys, std::int64_t query_block,
                 std::int64_t key_block)
    : rows_(divide_up(queries, query_block)),
      columns_(divide_up(keys, key_block)),
      blocks_in_cell_(divide_up(std::max({rows_, columns_, std::int64_t{1}}), kMostCells)),
      cells_(divide_up(rows_, blocks_in_cell_),
             std::vector<Cell>(divide_up(columns_, blocks_in_cell_))) {
  picture_.query_block = query_block;
  picture_.key_block = key_block;
  picture_.blocks = rows_ * columns_;
}

void Painter::add_row(std::int64_t row, std::span<const BlockRange> ranges) {
  for (const auto& [begin, end, is_partial] : ranges) {
    (is_partial ? picture_.partial_blocks : picture_.full_blocks) += end - begin;
    (is_partial ? partial_path_ : full_path_) +=
        fmt::format("M{0} {1}H{2}v1H{0}z", begin, row, end);
    for (std::int64_t first = begin; first < end;) {
      const std::int64_t next = std::min(generator::round_up(first + 1, blocks_in_cell_), end);
      Cell& cell = cells_[row / blocks_in_cell_][first / blocks_in_cell_];
      (is_partial ? cell.partial : cell.full) += next - first;
      first = next;
    }
  }
}

MaskPicture Painter::finish() {
  picture_.density = static_cast<double>(picture_.full_blocks + picture_.partial_blocks) /
                     std::max(static_cast<double>(picture_.blocks), 1.);
  picture_.text = text();
  picture_.svg = svg();
  return picture_;
}

std::string Painter::caption() const {
  return fmt::format(
      "density {:.3g}%: {} full and {} partial blocks of {}, each {} queries by {} keys",
      100 * picture_.density, picture_.full_blocks, picture_.partial_blocks, picture_.blocks,
      picture_.query_block, picture_.key_block);
}

// Each cell is two characters wide, and so about square. A partial block counts as half.
std::string Painter::text() const {
  const auto extent = [&](std::int64_t cell, std::int64_t blocks) {
    return std::min(blocks_in_cell_, blocks - cell * blocks_in_cell_);
  };
  std::string lines;
  for (std::int64_t y = 0; y < std::ssize(cells_); ++y) {
    for (std::int64_t x = 0; x < std::ssize(cells_[y]); ++x) {
      const std::int64_t halves = 2 * cells_[y][x].full + cells_[y][x].partial;
      const std::int64_t most = 2 * extent(y, rows_) * extent(x, columns_);
      lines += halves == 0             ? " ·"
               : halves == most        ? "██"
               : 3 * halves < most     ? "░░"
               : 3 * halves < 2 * most ? "▒▒"
                                       : "▓▓";
    }
    lines += '\n';
  }
  return fmt::format("{}{}\n", lines, caption());
}

std::string Painter::svg() const {
  constexpr double kLongerSide = 800;
  const double height = static_cast<double>(rows_) * static_cast<double>(picture_.query_block);
  const double width = static_cast<double>(columns_) * static_cast<double>(picture_.key_block);
  const double zoom = kLongerSide / std::max({width, height, 1.});
  return fmt::format(
      R"svg(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1:.0f}" viewBox="0 0 {2} {3}"
     preserveAspectRatio="none" shape-rendering="crispEdges">
<title>{4}</title>
<rect width="{2}" height="{3}" fill="#f2f2f2"/>
<path class="full" fill="#1f4e8c" d="{5}"/>
<path class="partial" fill="#f0a030" d="{6}"/>
</svg>
)svg",
      std::max(width * zoom, 1.), std::max(height * zoom, 1.), columns_, rows_, caption(),
      full_path_, partial_path_);
}

}  // namespace attnjit::runtime
