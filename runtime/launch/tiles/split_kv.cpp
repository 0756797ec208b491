#include "runtime/launch/tiles/split_kv.hpp"

#include <algorithm>

#include "runtime/launch/arguments.hpp"

namespace attnjit::runtime {

kernel::DecodeArguments operands_of(const Problem& problem) {
  const Shape& shape = problem.shape;
  return {.call = call_of(problem),
          .q = matrix_view(problem.q),
          .k = matrix_view(problem.k),
          .v = matrix_view(problem.v),
          .key_indices = row_view(shape.key_indices),
          .key_scales = strided_view(shape.k_scale),
          .value_scales = strided_view(shape.v_scale),
          .key_heads = {divisor_of(shape.group_key_heads),
                        divisor_of(shape.heads() / shape.key_heads())},
          .grid = {},
          .split_kv = {},
          .out = matrix_view(problem.out),
          .lse = row_view(problem.lse),
          .statistics = row_view(problem.statistics),
          .type = element_of(shape.out_dtype),
          .value_size = static_cast<int>(shape.value_size),
          .heads = divisor_of(shape.heads()),
          .queries = divisor_of(shape.queries),
          .only_if = problem.only_if};
}

void launch_merge(const kernel::DecodeArguments& arguments, const Work& work,
                  std::int64_t most_blocks) {
  const std::int64_t blocks =
      std::min(divide_up(arguments.split_kv.count, kernel::kMergeWarps), most_blocks);
  work.queue.launch(work.plan.kernel(generator::Pass::merge_splits),
                    blocks * kernel::merge_slices(arguments.value_size), &arguments);
}

}  // namespace attnjit::runtime
