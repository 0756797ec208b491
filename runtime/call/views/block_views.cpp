#include "runtime/call/views/block_views.hpp"

#include <algorithm>

#include "runtime/call/shape.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

class ListReader {
 public:
  ListReader(const BlockViews& blocks, const ScoreCounts& scores)
      : blocks_(blocks), scores_(scores) {}

  [[nodiscard]] ListViews read(const char* counts_name, const Input& counts,
                               const char* indices_name, const Input& indices) const {
    if (is_present(counts) != is_present(indices)) {
      refuse("expected both {} and {} or neither, found only {}", counts_name, indices_name,
             is_present(counts) ? counts_name : indices_name);
    }
    if (!is_present(counts)) return {};
    return {view(counts_name, counts, "bhr"), view(indices_name, indices, "bhrc")};
  }

 private:
  [[nodiscard]] View view(const char* name, const Input& tensor, std::string_view axes) const {
    Extents extents{scores_.batch, 1, scores_.heads, blocks_.query_blocks, blocks_.key_blocks};
    if (const std::string cause = likely_cause(tensor.sizes, axes.size()); !cause.empty()) {
      refuse(
          "{}: expected the shape {} (batch, heads, query blocks{}), or ones in it, found {}. {}",
          name, text_of(dims_of(extents, axes)), axes.size() == 4 ? ", key blocks or fewer" : "",
          text_of(tensor.sizes), cause);
    }
    if (axes.size() == 4) extents[kColumn] = tensor.sizes[3];
    return {name, tensor, {DType::i32, axes, extents, "", true}};
  }

  // Empty if the sizes are right.
  [[nodiscard]] std::string likely_cause(const Dims& sizes, std::size_t rank) const {
    const auto fits = [&](int axis, std::int64_t size) {
      return sizes[axis] == size || sizes[axis] == 1;
    };
    if (sizes.size() != rank)
      return "Counts have three axes and indices four; are they swapped, or is an axis missing?";
    if (!fits(0, scores_.batch)) return "Were the lists made for another batch size?";
    if (!fits(1, scores_.heads)) return "Lists go by the heads of q, not by those of k.";
    const bool keys_fit =
        rank == 3 || (sizes[3] >= 0 && sizes[3] <= std::max<std::int64_t>(blocks_.key_blocks, 1));
    if (fits(2, blocks_.query_blocks) && keys_fit) return {};
    return fmt::format(
        "Were the lists made for other lengths than {} and {}, or other blocks than {} by {}, or "
        "with keys as rows?",
        scores_.queries, scores_.keys, blocks_.query_block, blocks_.key_block);
  }

  const BlockViews& blocks_;
  const ScoreCounts& scores_;
};

}  // namespace

BlockViews::BlockViews(const BlockLists& lists, const ScoreCounts& scores)
    : query_block(lists.query_block), key_block(lists.key_block) {
  if (!is_present(lists.mask_block_cnt) && !is_present(lists.mask_block_idx)) {
    if (is_present(lists.full_block_cnt) || is_present(lists.full_block_idx))
      refuse(
          "expected mask_block_cnt and mask_block_idx beside the full blocks, if only with counts "
          "of zero");
    return;
  }
  for (const std::int64_t size : {query_block, key_block}) {
    if (size < kBlockStep || size % kBlockStep != 0) {
      refuse("block_size: expected multiples of {}, found {} by {}", kBlockStep, query_block,
             key_block);
    }
  }
  query_block = std::min(query_block, kLongestSequence);
  key_block = std::min(key_block, kLongestSequence);
  query_blocks = divide_up(scores.queries, query_block);
  key_blocks = divide_up(scores.keys, key_block);
  const ListReader reader(*this, scores);
  partial =
      reader.read("mask_block_cnt", lists.mask_block_cnt, "mask_block_idx", lists.mask_block_idx);
  full =
      reader.read("full_block_cnt", lists.full_block_cnt, "full_block_idx", lists.full_block_idx);
}

std::int64_t BlockViews::distinct(Axis axis) const {
  for (const View* const view : views()) {
    if (view->strides[axis] != 0) return view->sizes[axis];
  }
  return 1;
}

}  // namespace attnjit::runtime
