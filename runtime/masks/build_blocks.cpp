#include "runtime/masks/build_blocks.hpp"

#include <limits>

#include "runtime/call/memory_check.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {

void build_lists(const FunctionViews& functions, const BlockViews& lists, const ScoreCounts& scores,
                 Sampling sampling, FirstPlane first, Stream stream) {
  const ContextScope context(stream, lists.partial.counts.data);
  const auto views = joined(lists.views(), functions.tensors());
  require_separate(lists.views(), views);
  const MemoryCheck memory(views, context.ordinal(), stream);
  const std::int64_t rows =
      lists.partial.counts.bytes == 0 ? 0 : scores.batch * scores.heads * lists.query_blocks;
  if (rows > std::numeric_limits<int>::max())
    refuse("mask_block_cnt: expected fewer than 2^31 counts, found {}", rows);
  if (rows == 0) return;
  if (scores.keys > 0) functions.require_elements();
  const kernel::BuildBlocksArguments arguments{block_lists_of(lists),
                                               functions.inputs(),
                                               static_cast<int>(scores.queries),
                                               static_cast<int>(scores.keys),
                                               static_cast<int>(scores.heads),
                                               first.batch,
                                               first.head,
                                               sampling == Sampling::five_points ? 1 : 0};
  Plan plan(device(context.ordinal()));
  plan.variant.functions = functions.code();
  Queue(stream).launch(plan.kernel(generator::Pass::build_blocks), rows, &arguments);
}

}  // namespace attnjit::runtime

void attnjit::build_blocks(const Functions& functions, std::int64_t queries, std::int64_t keys,
                           const OutputBlockLists& lists, Sampling sampling, Stream stream) {
  using namespace runtime;
  if (functions.mask.empty()) refuse("expected a mask function to build lists from");
  if (std::min(queries, keys) < 0 || std::max(queries, keys) > kLongestSequence)
    refuse("expected lengths from 0 to {}, found {} and {}", kLongestSequence, queries, keys);
  if (sampling != Sampling::every_score && sampling != Sampling::five_points)
    refuse("sampling: expected a value of attnjit::Sampling, found {}", static_cast<int>(sampling));
  const auto input = [](const Output& tensor) {
    return Input{tensor.data, tensor.dtype, tensor.sizes, tensor.strides};
  };
  const Dims& sizes = lists.mask_block_cnt.sizes;
  if (sizes.size() != 3 || sizes[0] < 0 || sizes[1] < 0)
    refuse("mask_block_cnt: expected the shape [batch, heads, query blocks], found {}",
           text_of(sizes));
  const ScoreCounts scores{sizes[0], sizes[1], queries, keys};
  const BlockViews views(
      {input(lists.mask_block_cnt), input(lists.mask_block_idx), input(lists.full_block_cnt),
       input(lists.full_block_idx), lists.query_block, lists.key_block},
      scores);
  if (!views.full.counts) refuse("expected full_block_cnt and full_block_idx to write to");
  for (const View* const view : views.views()) {
    // Nothing that is written can broadcast.
    const Form form{DType::i32,
                    view->axes,
                    {scores.batch, 1, scores.heads, views.query_blocks, view->sizes[kColumn]},
                    "(batch, heads, query blocks)"};
    form.check(view->name, view->dtype, dims_of(view->sizes, view->axes));
    view->require_writable();
  }
  build_lists(FunctionViews(functions), views, scores, sampling, {}, stream);
}
