#include "runtime/api/plan_key.hpp"

#include "runtime/api/recorded_plan.hpp"
#include "runtime/call/tensor_names.hpp"

namespace attnjit::runtime {
namespace {

// Zero outside a capture. Each graph needs a planning kernel of its own.
std::uint64_t capture_of(Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().check(driver().stream_is_capturing(stream, &status), "ask about the stream");
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return 0;
  PFN_cuStreamGetCaptureInfo_v11030 get_capture = nullptr;
  driver().bind(get_capture, "cuStreamGetCaptureInfo", 11030);
  cuuint64_t id = 0;
  driver().check(get_capture(stream, &status, &id, nullptr, nullptr, nullptr),
                 "ask about the capture");
  return id + 1;
}

}  // namespace

std::string plan_key(Attention call, Stream stream) {
  const Shape shape(call);
  const ContextScope context(stream, call.q.data);
  const Plan plan =
      recorded_plan(call, shape, Matrices(call, shape).layout(), context, generator::Pass::forward);
  std::string key;
  const auto add = [&](auto... values) {
    (key.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  };
  const auto address = [](const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
  };
  // The kernel stands for the device, the features, the layout and the schedule.
  add(address(shape.has_rows() ? &plan.kernel(generator::Pass::forward) : nullptr), address(stream),
      capture_of(stream));
  add(shape.causal, shape.window.left, shape.window.right, shape.splits, shape.batch_invariant,
      shape.sm_margin);
  for (const View* const view :
       joined(shape.q_starts, shape.kv_starts, shape.kv_lengths, shape.page_table))
    add(address(view->data));
  // These also decide where in the workspace the plan lies.
  for_each_input(call, [&](const char* /*name*/, const Input& tensor) {
    for (const Dims* const dims : {&tensor.sizes, &tensor.strides}) {
      add(static_cast<char>(dims->size()));
      for (const std::int64_t number : *dims) add(number);
    }
  });
  return key;
}

}  // namespace attnjit::runtime
