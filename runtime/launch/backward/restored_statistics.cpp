#include "runtime/launch/backward/restored_statistics.hpp"

#include "generator/spec/occupancy.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/forward.hpp"
#include "runtime/launch/queue.hpp"
#include "templates/abi/helper_arguments.h"

namespace attnjit::runtime {

RestoredStatistics::RestoredStatistics(const Shape& shape, Scratch& scratch)
    : statistics_(scratch.add(DType::f32,
                              {shape.batch, shape.groups, shape.group_heads, shape.queries, 2})),
      has_large_lse_(scratch.add(DType::i32, {1, 1, 1, 1, 1})),
      unused_row_(scratch.add(DType::f32, {1, 1, 1, 1, shape.value_size})) {}

View RestoredStatistics::write(const Plan& plan, const Problem& problem, void* workspace,
                               CUstream stream) const {
  const Shape& shape = problem.shape;
  if (!shape.has_rows()) return statistics_;
  kernel::RestoreStatisticsArguments arguments{
      .lse = row_view(problem.lse),
      .statistics = row_view(statistics_),
      .has_large_lse = reinterpret_cast<int*>(row_view(has_large_lse_).data),
      .outer = {static_cast<int>(shape.batch), 1, static_cast<int>(shape.heads())},
      .queries = static_cast<int>(shape.queries),
      .scale = call_of(problem).scale,
      .searches = 1};
  const auto launch = [&] {
    Queue(stream).launch_over_rows(
        plan.device, generator::Pass::restore_statistics,
        static_cast<double>(shape.batch * shape.heads() *
                            divide_up(shape.queries, generator::kWarpSize)),
        &arguments);
  };
  Queue(stream).fill_with_zeros(has_large_lse_);
  launch();

  // Every row of the output goes to one place, which nothing reads.
  Problem again = problem;
  again.out.data = unused_row_.data;
  again.out.strides = {0, 0, 0, 0, generator::bytes_of(problem.out.dtype)};
  again.lse = {};
  again.statistics = statistics_;
  again.only_if = arguments.has_large_lse;
  enqueue_forward(plan, again, {shape, workspace}, Queue(stream));

  arguments.searches = 0;
  launch();
  return statistics_;
}

}  // namespace attnjit::runtime
