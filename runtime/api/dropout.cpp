// The calls that show dropout's mask and move its state on.

#include "runtime/call/memory_check.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/queue.hpp"

namespace attnjit {

using namespace runtime;
using generator::Pass;

void dropout_mask(const Attention& call, const Output& keep, Stream stream) {
  const Shape shape(call);
  const View mask =
      required_view("keep", keep, shape.score_form(DType::boolean, false)).require_contiguous();
  const ContextScope context(stream, keep.data);
  const std::array views{&mask, &shape.q_starts, &shape.kv_starts, &shape.kv_lengths,
                         &shape.dropout_state};
  require_separate(std::array{&mask}, views);
  const MemoryCheck memory(views, context.ordinal(), stream);
  if (mask.bytes == 0) return;
  if (shape.is_ragged()) Queue(stream).fill_with_zeros(mask);
  const kernel::DropoutMaskArguments arguments{
      sequence_layout(shape), heads_of(shape, shape.key_heads()), dropout_options(shape),
      strided_view(mask), static_cast<int>(shape.heads())};
  Queue(stream).launch_over_rows(device(context.ordinal()), Pass::dropout_mask,
                                 static_cast<double>(shape.heads() * shape.queries), &arguments);
}

void advance_dropout(const Output& state, Stream stream) {
  const View view = required_view("state", state, dropout_state_form()).require_contiguous();
  const ContextScope context(stream, state.data);
  const MemoryCheck memory(std::array{&view}, context.ordinal(), stream);
  const kernel::AdvanceDropoutArguments arguments{static_cast<unsigned long long*>(state.data)};
  Queue(stream).launch(Plan(device(context.ordinal())).kernel(Pass::advance_dropout), 1,
                       &arguments);
}

}  // namespace attnjit
