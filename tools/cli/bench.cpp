// attnjit bench: a kernel's time on the GPU, or a call's cost on the host.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>
#include <stdexcept>

#include "runtime/launch/forward.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/reference/random_inputs.hpp"
#include "runtime/reference/staged_call.hpp"
#include "runtime/tuner/gpu_timer.hpp"
#include "runtime/tuner/samples.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/custom.hpp"
#include "tools/cli/output.hpp"

namespace attnjit::cli {
namespace {

using reference::random_inputs;
using runtime::median;

constexpr std::int64_t kCheckedRows = 16;

// Two operations for each column of each score in the band, in two products or the backward's five.
double operations(const runtime::Shape& shape, bool backward) {
  const std::int64_t queries = shape.mean_queries();
  const std::int64_t keys = shape.mean_keys();
  const std::int64_t diagonal = shape.causal == Causal::top_left ? 0 : keys - queries;
  double scores = 0;
  for (std::int64_t own = diagonal; own < diagonal + queries; ++own) {
    const std::int64_t end = std::min(own + shape.window.right + 1, keys);
    scores += static_cast<double>(
        std::max<std::int64_t>(end - std::max<std::int64_t>(own - shape.window.left, 0), 0));
  }
  const std::int64_t columns =
      backward ? 3 * shape.head_size + 2 * shape.value_size : shape.head_size + shape.value_size;
  return 2 * scores * static_cast<double>(shape.sequences * shape.heads() * columns);
}

// The share of the band's blocks that the first head of a sparse call has.
double density_in_band(const reference::Inputs& inputs) {
  const reference::StagedCall staged(inputs, false);
  Attention band = staged.call;
  band.blocks = {};
  band.functions = {};
  return std::min(draw_mask(staged.call).density / std::max(draw_mask(band).density, 1e-9), 1.);
}

// A wrong kernel's time is worthless. Each gets fresh outputs, so that it cannot pass on another's.
void check(const reference::Inputs& inputs, const std::string& schedule, std::int64_t rows) {
  reference::StagedCall staged(inputs);
  staged.call.schedule = schedule;
  staged.run();
  const std::string fault = reference::compare(inputs, staged.outputs(), rows).fault;
  if (!fault.empty()) throw std::runtime_error("wrong result: " + fault);
}

std::vector<std::string> schedules_of(const BenchOptions& options) {
  return options.schedules.empty() ? std::vector<std::string>{""} : options.schedules;
}

// Compiles side by side, and returns each schedule with all its fields.
std::vector<std::string> spelled_out(const BenchOptions& options) {
  const auto spell = [&options](const std::string& schedule) {
    Attention call = options.call.call();
    call.schedule = schedule;
    std::string text;
    for (const Explanation& kernel :
         options.call.backward ? explain_backward(call) : std::vector{attnjit::explain(call)}) {
      text += (text.empty() ? "" : ",") + kernel.schedule;
    }
    return text;
  };
  std::vector<std::future<std::string>> compiles;
  for (const std::string& schedule : schedules_of(options)) {
    compiles.push_back(std::async(std::launch::async, spell, schedule));
  }
  std::vector<std::string> schedules;
  schedules.reserve(compiles.size());
  for (auto& compile : compiles) schedules.push_back(compile.get());
  return schedules;
}

void time_kernels(const BenchOptions& options, const runtime::Shape& shape,
                  const runtime::Plan& plan) {
  const std::vector<std::string> schedules = schedules_of(options);
  const std::vector<std::string> spelled = spelled_out(options);
  reference::Inputs inputs = random_inputs(options.call.call(), options.call.backward);
  if (options.sampling) add_built_lists(inputs, *options.sampling);
  const double density = shape.is_sparse() ? density_in_band(inputs) : 1;
  for (const std::string& schedule : schedules) check(inputs, schedule, kCheckedRows);
  // The reference for dK and dV needs every row, so they are checked on a smaller call.
  if (options.call.backward) {
    const reference::Inputs small = reference::small_random_inputs(options.call.call(), true);
    for (const std::string& schedule : schedules) check(small, schedule, reference::kEveryRow);
  }

  // Schedules alternate, so that a drifting clock treats all alike.
  reference::StagedCall staged(inputs, false);
  staged.run();
  const auto enqueue = [&] {
    options.call.backward ? backward(staged.call, staged.gradients) : forward(staged.call);
  };
  runtime::GpuTimer timer;
  std::vector<std::vector<double>> times(schedules.size());
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    for (std::size_t i = 0; i < schedules.size(); ++i) {
      staged.call.schedule = schedules[i];
      if (options.reuses_plan) {
        staged.call.reuse_plan = false;  // each schedule has a plan of its own
        enqueue();
        staged.call.reuse_plan = true;
      }
      times[i].push_back(timer.microseconds(enqueue));
    }
  }

  Report results = Report::array();
  for (std::size_t i = 0; i < schedules.size(); ++i) {
    const double microseconds = median(times[i]);
    const double tflops = density * operations(shape, options.call.backward) / microseconds / 1e6;
    results.push_back(
        {{"schedule", spelled[i]}, {"microseconds", microseconds}, {"tflops", tflops}});
    if (!options.json) {
      fmt::print("{:9.1f} us {:6.1f} TFLOP/s  {}\n", microseconds, tflops, spelled[i]);
    }
  }
  if (options.json) print_report({{"device", plan.device.name}, {"results", results}}, true);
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

// From the main kernel on, with the arguments ready.
std::function<void()> bare_launch(const runtime::Plan& plan, const runtime::Problem& problem,
                                  void* workspace) {
  std::vector<runtime::LoggedLaunch> log;
  enqueue_forward(plan, problem, {problem.shape, workspace}, runtime::Queue(nullptr, &log));
  return [log] {
    runtime::Queue queue(nullptr);
    for (const auto& [loaded, blocks, arguments] : log) {
      if (queue.last_pass() || !is_helper(loaded.kernel.variant.pass))
        queue.launch(loaded, blocks, std::span(arguments));
    }
  };
}

void time_host(const BenchOptions& options, const runtime::Plan& plan) {
  constexpr int kCalls = 200;  // few enough that the launch queue never fills
  if (options.schedules.size() > 1)
    throw std::invalid_argument("--host takes one schedule at most");
  reference::StagedCall staged(random_inputs(options.call.call(), false), false);
  staged.call.schedule = plan.overrides.schedule;
  const double first_call = host_microseconds(1, [&] { staged.run(); });
  const auto call = [&] { forward(staged.call); };

  const runtime::Shape staged_shape(staged.call);
  const runtime::LoadedKernel& loaded = plan.kernel(generator::Pass::forward);
  const auto bare = bare_launch(plan, {staged.call, staged_shape}, staged.call.workspace.data);
  std::vector<double> calls;
  std::vector<double> launches;
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    calls.push_back(host_microseconds(kCalls, call));
    launches.push_back(host_microseconds(kCalls, bare));
  }
  print_report({{"device", plan.device.name},
                {"from_cache", loaded.image.from_cache},
                {"first_call_ms", first_call / 1e3},
                {"later_call_us", median(calls)},
                {"bare_launch_us", median(launches)}},
               options.json);
}

}  // namespace

void bench(const BenchOptions& options) {
  const runtime::Shape shape(options.call.call());
  runtime::require_timing_gpu("bench");
  const runtime::ContextScope context;
  Attention call = options.call.call();
  if (!options.schedules.empty()) call.schedule = options.schedules[0];
  const runtime::Plan plan = runtime::plan_of(call, context);
  options.host ? time_host(options, plan) : time_kernels(options, shape, plan);
}

}  // namespace attnjit::cli
