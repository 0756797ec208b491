// Draws a grid of blocks, a row at a time.
#pragma once

#include <span>
#include <vector>

#include "attnjit/attnjit.hpp"

namespace attnjit::runtime {

// Neighbouring blocks of one kind, up to `end`, which is not included.
struct BlockRange {
  std::int64_t begin;
  std::int64_t end;
  bool is_partial;
};

class Painter {
 public:
  Painter(std::int64_t queries, std::int64_t keys, std::int64_t query_block,
          std::int64_t key_block);

  // The ranges ascend.
  void add_row(std::int64_t row, std::span<const BlockRange> ranges);

  [[nodiscard]] MaskPicture finish();

 private:
  // A character stands for `blocks_in_cell_` squared blocks.
  struct Cell {
    std::int64_t full = 0;
    std::int64_t partial = 0;
  };

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string svg() const;
  [[nodiscard]] std::string caption() const;

  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t blocks_in_cell_;
  std::vector<std::vector<Cell>> cells_;
  std::string full_path_;
  std::string partial_path_;
  MaskPicture picture_;
};

}  // namespace attnjit::runtime
