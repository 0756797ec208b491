#include "runtime/launch/backward/ordered_blocks.hpp"

#include "runtime/launch/arguments.hpp"

namespace attnjit::runtime {

OrderedBlocks::OrderedBlocks(const Shape& shape, Scratch& scratch) {
  const int queries = kernel::ordered_block(shape.head_size);
  const std::int64_t blocks = divide_up(shape.queries, queries);
  const auto add = [&](DType dtype, int words) {
    return scratch.add(dtype, {shape.batch, 1, shape.heads(), blocks, words});
  };
  const auto floats = [&](int count) {
    return reinterpret_cast<float*>(row_view(add(DType::f32, count)).data);
  };
  turns_ = add(DType::i32, kernel::kBlockPieces);
  table_ = {.terms = floats(kernel::kTermKinds * queries),
            .sums = floats(kernel::kBlockPieces * kernel::piece_floats(shape.head_size)),
            .turns = reinterpret_cast<unsigned*>(row_view(turns_).data),
            .heads = static_cast<unsigned>(shape.heads()),
            .blocks = static_cast<unsigned>(blocks),
            .queries = queries};
}

}  // namespace attnjit::runtime
