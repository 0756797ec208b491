// Neighbourhood and sliding-tile masks, for tokens on a grid. docs/custom.md has the rules.
//
// These run on the host, and need no GPU. Bad sizes throw std::invalid_argument.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "attnjit/custom.hpp"
#include "attnjit/export.hpp"

namespace attnjit {

/// Sizes are in tokens, with one for each axis of the grid.
struct Neighbourhood {
  /// One to three axes, such as {frames, height, width}.
  std::vector<std::int64_t> grid{};
  /// What a query sees. It is centred on the query, and moves inwards at the borders.
  std::vector<std::int64_t> window{};
  /// Tokens come tile by tile, as `token_order` gives them. Leave empty for row-major order.
  std::vector<std::int64_t> tile{};
  /// The window moves by so many tokens at once, and is a multiple of that. Leave empty for ones,
  /// or repeat `tile` for sliding-tile attention.
  std::vector<std::int64_t> step{};
  /// Tokens on either side of the grid's, which see all and are seen by all.
  std::int64_t text_before = 0;
  std::int64_t text_after = 0;
};

/// What a call needs as its `blocks` and `functions`, for any batch size and heads.
struct ATTNJIT_EXPORT NeighbourhoodMask {
  std::int64_t tokens = 0;  ///< The call's queries, and its keys.
  Functions functions{};    ///< Only the scalars' values depend on the sizes.
  std::int64_t query_block = 0;
  std::int64_t key_block = 0;
  std::int64_t query_blocks = 0;
  std::int64_t mask_width = 0;  ///< The length of a row of mask_block_idx.
  std::int64_t full_width = 0;
  std::vector<std::int32_t> numbers{};  ///< The four lists, end to end.

  [[nodiscard]] std::size_t bytes() const { return numbers.size() * sizeof(std::int32_t); }

  /// Views of a copy of `numbers`, which a call needs in device memory.
  [[nodiscard]] BlockLists lists_in(const void* copy) const;
};

/// The lists are exact and ascending, with rows no longer than the longest needs.
ATTNJIT_EXPORT NeighbourhoodMask neighbourhood_mask(const Neighbourhood& sizes,
                                                    std::int64_t query_block = 128,
                                                    std::int64_t key_block = 128);

/// For each place in tiled order, the token's place in row-major order. Text stays where it is.
/// It does not read the window or the step.
ATTNJIT_EXPORT std::vector<std::int64_t> token_order(const Neighbourhood& sizes);

}  // namespace attnjit
