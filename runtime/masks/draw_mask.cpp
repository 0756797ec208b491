// Which blocks a call's band, lists and mask function leave.

#include <algorithm>
#include <optional>

#include "attnjit/device_buffer.hpp"
#include "runtime/cuda/device.hpp"
#include "runtime/masks/build_blocks.hpp"
#include "runtime/masks/host_lists.hpp"
#include "runtime/masks/picture.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

// Without lists: the usual size, or a smaller one for a short call, or what keeps the count down.
std::int64_t drawn_block(const ScoreCounts& scores) {
  constexpr std::int64_t kMostBlocks = 2048;
  const std::int64_t length = std::max(scores.queries, scores.keys);
  return length <= 512 ? 16 : 128 * divide_up(length, 128 * kMostBlocks);
}

class Drawing {
 public:
  Drawing(const Shape& shape, const ScoreCounts& scores, std::int64_t query_block,
          std::int64_t key_block)
      : shape_(shape), scores_(scores), query_block_(query_block), key_block_(key_block) {}

  // Without lists, the band alone decides.
  [[nodiscard]] MaskPicture draw(const HostLists* lists, FirstPlane plane) const {
    Painter painter(scores_.queries, scores_.keys, query_block_, key_block_);
    std::vector<ListedBlock> listed;
    for (std::int64_t i = 0; lists == nullptr && i * key_block_ < scores_.keys; ++i)
      listed.push_back({i, false});
    for (std::int64_t row = 0; row * query_block_ < scores_.queries; ++row) {
      if (lists != nullptr) listed = lists->row(plane.batch, plane.head, row);
      painter.add_row(row, within_band(row, listed));
    }
    return painter.finish();
  }

 private:
  [[nodiscard]] std::vector<BlockRange> within_band(std::int64_t row,
                                                    const std::vector<ListedBlock>& listed) const {
    const std::int64_t diagonal =
        shape_.causal == Causal::top_left ? 0 : scores_.keys - scores_.queries;
    const std::int64_t first_own = row * query_block_ + diagonal;
    const std::int64_t last_own =
        std::min((row + 1) * query_block_, scores_.queries) - 1 + diagonal;
    const auto [left, right] = shape_.window;
    std::vector<BlockRange> ranges;
    for (auto [index, is_partial] : listed) {
      const std::int64_t first_key = index * key_block_;
      const std::int64_t last_key = std::min(first_key + key_block_, scores_.keys) - 1;
      if (last_key < first_own - left || first_key > last_own + right) continue;
      is_partial = is_partial || first_key < last_own - left || last_key > first_own + right;
      if (ranges.empty() || ranges.back().end != index || ranges.back().is_partial != is_partial)
        ranges.push_back({index, index, is_partial});
      ++ranges.back().end;
    }
    return ranges;
  }

  const Shape& shape_;
  ScoreCounts scores_;
  std::int64_t query_block_;
  std::int64_t key_block_;
};

MaskPicture draw_function(const Shape& shape, const ScoreCounts& scores, FirstPlane plane,
                          Stream stream) {
  const ContextScope context(stream, shape.functions.tensors().front().data);
  const std::int64_t block = drawn_block(scores);
  const std::int64_t rows = divide_up(scores.queries, block);
  const std::int64_t width = divide_up(scores.keys, block);
  const std::int64_t words = rows * (1 + width);  // of one list
  const DeviceBuffer memory(2 * words * sizeof(std::int32_t));
  const auto* const first = static_cast<const std::int32_t*>(memory.data());
  const auto counts = [&](int list) {
    return Input{first + list * words, DType::i32, {1, 1, rows}};
  };
  const auto indices = [&](int list) {
    return Input{first + list * words + rows, DType::i32, {1, 1, rows, width}};
  };
  const BlockViews views({counts(0), indices(0), counts(1), indices(1), block, block}, scores);
  build_lists(shape.functions, views, scores, Sampling::every_score, plane, stream);
  const HostLists lists(views, stream);
  return Drawing(shape, scores, block, block).draw(&lists, {});
}

}  // namespace
}  // namespace attnjit::runtime

attnjit::MaskPicture attnjit::draw_mask(const Attention& call, std::int64_t batch,
                                        std::int64_t head, Stream stream) {
  using namespace runtime;
  const Shape shape(call);
  if (batch < 0 || batch >= shape.sequences || head < 0 || head >= shape.heads()) {
    refuse("expected one of {} batch entries and one of {} heads to draw, found {} and {}",
           shape.sequences, shape.heads(), batch, head);
  }
  const FirstPlane plane{static_cast<int>(batch), static_cast<int>(head)};
  const ScoreCounts scores{1, 1, shape.mean_queries(), shape.mean_keys()};
  if (shape.blocks) {
    const HostLists lists(shape.blocks, stream);
    return Drawing(shape, scores, shape.blocks.query_block, shape.blocks.key_block)
        .draw(&lists, plane);
  }
  if (shape.is_sparse() && scores.queries > 0 && scores.keys > 0)
    return draw_function(shape, scores, plane, stream);
  return Drawing(shape, scores, drawn_block(scores), drawn_block(scores)).draw(nullptr, {});
}
