// A neighbourhood's block lists. They follow from boxes of tokens, so no score is looked at.

#include <algorithm>
#include <limits>

#include "runtime/call/shape.hpp"
#include "runtime/grids/mask_function.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::grids {
namespace {

// One list, with its rows end to end.
struct RaggedList {
  std::vector<std::int32_t> counts;
  std::vector<std::int32_t> indices;
  std::int64_t width = 1;  // so that no tensor is empty

  void add(std::int64_t first, std::int64_t end) {
    for (std::int64_t block = first; block < end; ++block)
      indices.push_back(static_cast<std::int32_t>(block));
    counts.back() += static_cast<std::int32_t>(end - first);
    width = std::max<std::int64_t>(width, counts.back());
  }

  void append_padded(std::vector<std::int32_t>& numbers) const {
    numbers.insert(numbers.end(), counts.begin(), counts.end());
    auto row = indices.begin();
    for (const std::int32_t count : counts) {
      numbers.insert(numbers.end(), row, row + count);
      numbers.insert(numbers.end(), width - count, 0);
      row += count;
    }
  }
};

class RowLister {
 public:
  RowLister(const TokenGrid& grid, const Windows& windows, std::int64_t key_block)
      : grid_(grid), windows_(windows), key_block_(key_block) {}

  void add_row(const Stretch& queries) {
    has_text_queries_ = queries.has_text;
    sights_.clear();
    for (const Box& box : queries.boxes) sights_.push_back(windows_.sight(box));
    partial.counts.push_back(0);
    full.counts.push_back(0);
    add_blocks(0, runtime::divide_up(grid_.tokens, key_block_));
  }

  RaggedList partial, full;

 private:
  // Only a stretch that is partly seen is halved, so a row's time goes by its length.
  void add_blocks(std::int64_t first, std::int64_t end) {
    const Stretch keys = grid_.stretch(first * key_block_, end * key_block_);
    bool sees_some = has_text_queries_ || keys.has_text;
    bool sees_all = true;
    for (const Sight& sight : sights_) {
      for (const Box& box : keys.boxes) {
        sees_some = sees_some || sight.of_some.meets(box);
        sees_all = sees_all && sight.of_all.contains(box);
      }
    }
    if (!sees_some) return;
    if (sees_all || end - first == 1) return (sees_all ? full : partial).add(first, end);
    add_blocks(first, (first + end) / 2);
    add_blocks((first + end) / 2, end);
  }

  const TokenGrid& grid_;
  const Windows& windows_;
  std::int64_t key_block_;
  std::vector<Sight> sights_;
  bool has_text_queries_ = false;
};

}  // namespace
}  // namespace attnjit::grids

attnjit::BlockLists attnjit::NeighbourhoodMask::lists_in(const void* copy) const {
  const auto* next = static_cast<const std::int32_t*>(copy);
  const auto take = [&](const Dims& sizes, std::int64_t width) {
    const Input list{next, DType::i32, sizes};
    next += query_blocks * width;
    return list;
  };
  return {take({1, 1, query_blocks}, 1),
          take({1, 1, query_blocks, mask_width}, mask_width),
          take({1, 1, query_blocks}, 1),
          take({1, 1, query_blocks, full_width}, full_width),
          query_block,
          key_block};
}

attnjit::NeighbourhoodMask attnjit::neighbourhood_mask(const Neighbourhood& sizes,
                                                       std::int64_t query_block,
                                                       std::int64_t key_block) {
  const grids::TokenGrid grid(sizes);
  const grids::Windows windows(sizes, grid);
  // These views check the blocks' sizes as a call would.
  const Input counts{nullptr, DType::i32, {1, 1, 1}};
  const Input indices{nullptr, DType::i32, {1, 1, 1, 1}};
  const runtime::BlockViews blocks({counts, indices, {}, {}, query_block, key_block},
                                   {1, 1, grid.tokens, grid.tokens});
  const std::int64_t rows = blocks.query_blocks;
  grids::RowLister lister(grid, windows, blocks.key_block);
  for (std::int64_t row = 0; row < rows; ++row) {
    lister.add_row(grid.stretch(row * blocks.query_block, (row + 1) * blocks.query_block));
    const std::int64_t width = lister.partial.width + lister.full.width;
    if (rows * width > std::numeric_limits<int>::max()) {
      runtime::refuse(
          "block_size: expected lists of fewer than 2^31 indices, found {} rows of {} or more; use "
          "larger blocks",
          rows, width);
    }
  }
  NeighbourhoodMask mask{.tokens = grid.tokens,
                         .functions = mask_function(grid, windows),
                         .query_block = query_block,
                         .key_block = key_block,
                         .query_blocks = rows,
                         .mask_width = lister.partial.width,
                         .full_width = lister.full.width};
  mask.numbers.reserve(rows * (2 + mask.mask_width + mask.full_width));
  lister.partial.append_padded(mask.numbers);
  lister.full.append_padded(mask.numbers);
  return mask;
}
