// attnjit bench: a kernel's time on the GPU, or a call's cost on the host.

#include <algorithm>
#include <chrono>
#include <future>
#include <stdexcept>

#include "runtime/launch.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/gpu_timer.hpp"
#include "tools/cli/output.hpp"
#include "tools/reference/staged_call.hpp"

namespace attnjit::cli {
namespace {

using reference::HostTensor;

constexpr std::int64_t kCheckedRows = 16;

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// Two products, of two operations for each column of each visible score.
double operations(const runtime::Shape& shape) {
  const auto queries = static_cast<double>(shape.queries);
  const auto keys = static_cast<double>(shape.keys);
  const double side = std::min(queries, keys);
  const double triangle = side * (side + 1) / 2;
  double scores = queries * keys;
  if (shape.causal == Causal::top_left) scores = triangle + (queries - side) * keys;
  if (shape.causal == Causal::bottom_right) scores = triangle + (keys - side) * queries;
  return 2 * scores *
         static_cast<double>(shape.batch * shape.heads * (shape.head_size + shape.value_size));
}

reference::Inputs random_inputs(const Attention& call) {
  return {HostTensor::random(call.q.dtype, call.q.sizes, 1),
          HostTensor::random(call.k.dtype, call.k.sizes, 2),
          HostTensor::random(call.v.dtype, call.v.sizes, 3), call.causal, call.scale};
}

// A wrong kernel's time is worthless. Each gets fresh outputs, so that it cannot pass on another's.
void check(const reference::Inputs& inputs, const std::string& schedule) {
  reference::StagedCall staged(inputs);
  staged.call.schedule = schedule;
  forward(staged.call);
  const std::string fault = reference::compare(inputs, staged.outputs(), kCheckedRows).fault;
  if (!fault.empty()) throw std::runtime_error("wrong result: " + fault);
}

std::vector<Explanation> compile_in_parallel(const Attention& call,
                                             const std::vector<std::string>& schedules) {
  std::vector<std::future<Explanation>> compiles;
  compiles.reserve(schedules.size());
  for (const std::string& schedule : schedules) {
    compiles.push_back(std::async(std::launch::async, [&call, &schedule] {
      Attention scheduled = call;
      scheduled.schedule = schedule;
      return attnjit::explain(scheduled);
    }));
  }
  std::vector<Explanation> explanations;
  explanations.reserve(compiles.size());
  for (auto& compile : compiles) explanations.push_back(compile.get());
  return explanations;
}

void time_kernels(const BenchOptions& options, const runtime::Shape& shape,
                  const runtime::Device& device) {
  const auto schedules =
      options.schedules.empty() ? std::vector<std::string>{""} : options.schedules;
  const std::vector<Explanation> kernels = compile_in_parallel(options.call.call(), schedules);
  const reference::Inputs inputs = random_inputs(options.call.call());
  for (const std::string& schedule : schedules) check(inputs, schedule);

  // Schedules alternate, so that a drifting clock treats all alike.
  reference::StagedCall staged(inputs);
  GpuTimer timer;
  std::vector<std::vector<double>> times(schedules.size());
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    for (std::size_t i = 0; i < schedules.size(); ++i) {
      staged.call.schedule = schedules[i];
      times[i].push_back(timer.microseconds([&] { forward(staged.call); }));
    }
  }

  Report results = Report::array();
  for (std::size_t i = 0; i < schedules.size(); ++i) {
    const double microseconds = median(times[i]);
    const double tflops = operations(shape) / microseconds / 1e6;
    results.push_back(
        {{"schedule", kernels[i].schedule}, {"microseconds", microseconds}, {"tflops", tflops}});
    if (!options.json) {
      fmt::print("{:9.1f} us {:6.1f} TFLOP/s  {}\n", microseconds, tflops, kernels[i].schedule);
    }
  }
  if (options.json) print_report({{"device", device.name}, {"results", results}}, true);
}

// Waits for the GPU only after the clock has stopped.
double host_microseconds(int calls, const std::function<void()>& enqueue) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) enqueue();
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  runtime::driver().check(runtime::driver().stream_synchronize(nullptr),
                          "run the attention kernel");
  return elapsed.count() / calls;
}

void time_host(const BenchOptions& options, const runtime::Shape& shape,
               const runtime::Device& device) {
  constexpr int kCalls = 200;  // few enough that the launch queue never fills
  if (options.schedules.size() > 1)
    throw std::invalid_argument("--host takes one schedule at most");
  reference::StagedCall staged(random_inputs(options.call.call()));
  if (!options.schedules.empty()) staged.call.schedule = options.schedules.front();
  const auto call = [&] { forward(staged.call); };
  const double first_call = host_microseconds(1, call);

  const runtime::Plan& plan = runtime::plan_for(device, shape.variant(device.architecture),
                                                shape.bucket(), staged.call.schedule);
  runtime::ForwardLaunch launch(plan, runtime::problem_of(staged.call, shape));
  std::vector<double> calls;
  std::vector<double> launches;
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    calls.push_back(host_microseconds(kCalls, call));
    launches.push_back(host_microseconds(kCalls, [&] { launch.enqueue(nullptr); }));
  }
  print_report({{"device", device.name},
                {"from_cache", plan.forward.image.from_cache},
                {"first_call_ms", first_call / 1e3},
                {"later_call_us", median(calls)},
                {"bare_launch_us", median(launches)}},
               options.json);
}

}  // namespace

void bench(const BenchOptions& options) {
  const runtime::Shape shape = runtime::shape_of(options.call.call());
  if (runtime::emulated_architecture()) {
    throw std::runtime_error("bench needs a GPU: the emulator checks results and gives no timings");
  }
  if (const std::string reason = runtime::why_no_gpu(); !reason.empty()) {
    throw std::runtime_error(fmt::format("bench needs a GPU, and none is available ({})", reason));
  }
  const runtime::ContextScope context;
  const runtime::Device& device = runtime::device(context.ordinal());
  generator::require_family(shape.variant(device.architecture));
  (options.host ? time_host : time_kernels)(options, shape, device);
}

}  // namespace attnjit::cli
