#include "attnjit/attnjit.hpp"

#include <fmt/format.h>

#include <future>
#include <stdexcept>
#include <vector>

#include "generator/schedule_table.hpp"
#include "runtime/explain.hpp"
#include "runtime/launch.hpp"
#include "runtime/memory_check.hpp"

namespace attnjit {
namespace {

using generator::length_bucket;

void check_range(const char* name, std::int64_t least, std::int64_t most) {
  if (least < 0 || least > most) {
    throw std::invalid_argument(fmt::format(
        "lengths: expected 0 <= min_{0} <= max_{0}, found {1} and {2}", name, least, most));
  }
}

}  // namespace

void forward(const Attention& call, Stream stream) {
  const runtime::Shape shape = runtime::shape_of(call);
  const runtime::ContextScope context(stream, call.q.data);
  const runtime::Device& device = runtime::device(context.ordinal());
  const generator::Variant variant = shape.variant(device.architecture);
  generator::require_family(variant);  // first, or an odd head size would be blamed on its strides
  const runtime::Problem problem = runtime::problem_of(call, shape);
  if (shape.has_no_output()) return;
  const runtime::MemoryCheck memory(problem, device.ordinal, stream);
  const runtime::Plan& plan = runtime::plan_for(device, variant, shape.bucket(), call.schedule);
  runtime::ForwardLaunch(plan, problem).enqueue(stream);
}

void prepare(const Attention& call, const LengthRange& lengths, Stream stream) {
  check_range("queries", lengths.min_queries, lengths.max_queries);
  check_range("keys", lengths.min_keys, lengths.max_keys);
  const runtime::Shape shape = runtime::shape_of(call);
  const runtime::ContextScope context(stream, call.q.data);
  const runtime::Device& device = runtime::device(context.ordinal());
  const generator::Variant variant = shape.variant(device.architecture);

  // Buckets compile side by side. Loading needs the context, so it stays on this thread.
  const int first = length_bucket(lengths.min_queries, lengths.min_keys);
  const int last = length_bucket(lengths.max_queries, lengths.max_keys);
  std::vector<std::future<void>> compiles;
  for (int bucket = first; bucket <= last; ++bucket) {
    compiles.push_back(std::async(std::launch::async, [&, bucket] {
      runtime::image_for(runtime::choose_kernel(variant, bucket, call.schedule));
    }));
  }
  for (std::future<void>& compile : compiles) compile.get();
  for (int bucket = first; bucket <= last; ++bucket) {
    runtime::plan_for(device, variant, bucket, call.schedule);
  }
}

Explanation explain(const Attention& call, Stream stream) {
  const runtime::Shape shape = runtime::shape_of(call);
  const runtime::ContextScope context(stream, call.q.data);
  const generator::Kernel kernel =
      runtime::choose_kernel(shape.variant(runtime::device(context.ordinal()).architecture),
                             shape.bucket(), call.schedule);
  // The emulator runs PTX, which has no register counts.
  return runtime::explanation_of(kernel, runtime::image_for(kernel, runtime::Format::cubin));
}

}  // namespace attnjit
