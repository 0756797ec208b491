#include "runtime/reference/device_functions.hpp"

#include <memory>

#include "runtime/call/shape.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/reference/staged_call.hpp"
#include "templates/abi/helper_arguments.h"

namespace attnjit::reference {

RowFunctions functions_on_device(const Inputs& inputs) {
  auto staged = std::make_shared<StagedFunctions>(describe(inputs).functions);
  return [staged](std::int64_t sequence, std::int64_t head, std::int64_t query,
                  std::span<FunctionResult> keys) {
    if (keys.empty()) return;
    const runtime::ContextScope context;
    const runtime::FunctionViews views(staged->functions);
    std::vector<kernel::Evaluation> values;
    for (const FunctionResult& key : keys) values.push_back({static_cast<float>(key.score), 0, 0});
    const DeviceBuffer buffer(values.data(), values.size() * sizeof(kernel::Evaluation));
    const kernel::EvaluateArguments arguments{views.inputs(),
                                              static_cast<kernel::Evaluation*>(buffer.data()),
                                              static_cast<int>(keys.size()),
                                              static_cast<int>(sequence),
                                              static_cast<int>(head),
                                              static_cast<int>(query)};
    runtime::Plan plan(runtime::device(context.ordinal()));
    plan.variant.functions = views.code();
    runtime::Queue(nullptr).launch(plan.kernel(generator::Pass::evaluate),
                                   runtime::divide_up(arguments.key_count, kernel::kHelperThreads),
                                   &arguments);
    buffer.copy_to(values.data());
    const bool changes_scores = !staged->functions.score.empty();
    for (std::size_t i = 0; i < keys.size(); ++i)
      keys[i] = {changes_scores ? values[i].score : keys[i].score, values[i].derivative,
                 values[i].is_shown != 0};
  };
}

}  // namespace attnjit::reference
