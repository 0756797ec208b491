// A call's block lists, validated as far as their shapes go.
#pragma once

#include <array>

#include "attnjit/custom.hpp"
#include "runtime/call/view.hpp"

namespace attnjit::runtime {

// Blocks' sizes are multiples of this.
inline constexpr std::int64_t kBlockStep = 16;

// The scores that lists describe. The heads are the queries'.
struct ScoreCounts {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t queries;
  std::int64_t keys;
};

struct ListViews {
  View counts;
  View indices;

  [[nodiscard]] std::int64_t width() const { return indices ? indices.sizes[kColumn] : 0; }
};

struct BlockViews {
  BlockViews() = default;
  BlockViews(const BlockLists& lists, const ScoreCounts& scores);

  ListViews partial, full;
  std::int64_t query_block = 0;
  std::int64_t key_block = 0;
  std::int64_t query_blocks = 0;
  std::int64_t key_blocks = 0;

  explicit operator bool() const { return bool(partial.counts); }

  [[nodiscard]] std::array<const View*, 4> views() const {
    return {&partial.counts, &partial.indices, &full.counts, &full.indices};
  }

  // Of a row of both lists.
  [[nodiscard]] std::int64_t width() const { return partial.width() + full.width(); }

  // How many batch entries or heads have lists of their own.
  [[nodiscard]] std::int64_t distinct(Axis axis) const;
};

}  // namespace attnjit::runtime
