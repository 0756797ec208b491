#include "runtime/masks/host_lists.hpp"

#include <algorithm>

#include "runtime/call/shape.hpp"
#include "runtime/masks/read_back.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {

HostLists::HostLists(const BlockViews& blocks, CUstream stream)
    : blocks_(blocks),
      partial_{blocks.partial, read_numbers(blocks.partial.counts, stream),
               read_numbers(blocks.partial.indices, stream)},
      full_{blocks.full, read_numbers(blocks.full.counts, stream),
            read_numbers(blocks.full.indices, stream)} {}

std::vector<ListedBlock> HostLists::row(std::int64_t batch, std::int64_t head,
                                        std::int64_t row) const {
  const auto offset = [&](const View& view, std::int64_t place) {
    const Extents& strides = view.strides;
    return (batch * strides[kBatch] + head * strides[kHead] + row * strides[kRow] +
            place * strides[kColumn]) /
           sizeof(std::int32_t);
  };
  std::vector<ListedBlock> listed;
  for (const List* const list : {&partial_, &full_}) {
    const auto& [counts, indices] = list->views;
    const std::int64_t count = counts ? list->counts.at(offset(counts, 0)) : 0;
    if (count < 0 || count > list->views.width()) {
      refuse(
          "{}: expected a count from 0 to {}, the length of a row of {}, found {} at [{}, {}, {}]",
          counts.name, list->views.width(), indices.name, count, batch, head, row);
    }
    for (std::int64_t place = 0; place < count; ++place) {
      const std::int64_t index = list->indices.at(offset(indices, place));
      if (index < 0 || index >= blocks_.key_blocks) {
        refuse("{}: expected a block from 0 to {}, found {} at [{}, {}, {}, {}]", indices.name,
               blocks_.key_blocks - 1, index, batch, head, row, place);
      }
      listed.push_back({index, list == &partial_});
    }
  }
  std::stable_sort(listed.begin(), listed.end(), [](auto a, auto b) { return a.index < b.index; });
  const auto twice = std::adjacent_find(listed.begin(), listed.end(),
                                        [](auto a, auto b) { return a.index == b.index; });
  if (twice == listed.end()) return listed;
  const auto name = [&](ListedBlock block) {
    return (block.is_partial ? partial_ : full_).views.indices.name;
  };
  refuse("{}: expected each block once, found {} in row [{}, {}, {}], where {} has it already",
         name(twice[1]), twice->index, batch, head, row, name(twice[0]));
}

}  // namespace attnjit::runtime

void attnjit::check_blocks(const Attention& call, Stream stream) {
  using namespace runtime;
  const Shape shape(call);
  if (!shape.blocks || !shape.has_rows()) return;
  const HostLists lists(shape.blocks, stream);
  for (std::int64_t batch = 0; batch < shape.blocks.distinct(kBatch); ++batch) {
    for (std::int64_t head = 0; head < shape.blocks.distinct(kHead); ++head) {
      for (std::int64_t row = 0; row < shape.blocks.distinct(kRow); ++row)
        static_cast<void>(lists.row(batch, head, row));
    }
  }
}
