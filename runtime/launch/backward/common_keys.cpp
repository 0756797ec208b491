#include "runtime/launch/backward/common_keys.hpp"

#include <algorithm>

#include "runtime/launch/arguments.hpp"
#include "templates/abi/helper_arguments.h"

namespace attnjit::runtime {

CommonKeys::CommonKeys(const Shape& shape, Scratch& scratch) {
  if (!shape.has_rows() || !shape.has_keys() || shape.sequences == 0) return;
  const auto add = [&](DType dtype, std::int64_t columns) {
    return row_view(scratch.add(dtype, {1, 1, shape.heads(), shape.sequences, columns})).data;
  };
  table_.means = add(shape.dtype, kernel::common_key_columns(shape.head_size));
  table_.fractions = reinterpret_cast<float*>(add(DType::f32, 1));
  table_.searchers = static_cast<int>(
      std::min<std::int64_t>(shape.heads() * shape.sequences, kernel::kMostCommonKeySearchers));
  table_.finds = reinterpret_cast<int*>(
      row_view(scratch.add(DType::i32, {1, 1, 1, 1, table_.searchers})).data);
  table_.sequences = static_cast<unsigned>(shape.sequences);
}

kernel::CommonKeys CommonKeys::write(const Plan& plan, const Problem& problem,
                                     const View& row_gradients, float least_gain, unsigned* tickets,
                                     Queue& queue) const {
  const Shape& shape = problem.shape;
  const kernel::CommonKeysArguments arguments{.call = call_of(problem),
                                              .k = matrix_view(problem.k),
                                              .table = table_,
                                              .type = element_of(shape.dtype),
                                              .bias_type = element_of(shape.bias.dtype),
                                              .heads = static_cast<int>(shape.heads()),
                                              .head_size = static_cast<int>(shape.head_size),
                                              .is_aligned = plan.variant.is_aligned() ? 1 : 0,
                                              .least_gain = least_gain,
                                              .tickets = tickets};
  queue.launch(plan.kernel(generator::Pass::common_keys), table_.searchers, &arguments);
  kernel::CommonKeys table = table_;
  table.row_gradients = row_view(row_gradients);
  return table;
}

}  // namespace attnjit::runtime
