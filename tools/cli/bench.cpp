// attnjit bench: a kernel's time on the GPU, or a call's cost on the host.

#include <fmt/ranges.h>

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

using generator::Pass;
using reference::random_inputs;
using runtime::median;

constexpr std::int64_t kCheckedRows = 16;

// What is timed. The stages that it reads from run once beforehand.
struct TimedStage {
  Pass pass;  // any of its own
  // The fewest products that it could take, as wide as the head and as the values.
  int head_products;
  int value_products;
  void (*enqueue)(const reference::StagedCall&);
};

TimedStage timed_stage(const BenchOptions& options) {
  using Staged = const reference::StagedCall&;
  if (options.double_backward) {
    return {Pass::d2q, 7, 3,
            [](Staged on) { double_backward(on.call, on.tangents, on.gradient_tangents); }};
  }
  if (options.jvp) return {Pass::jvp, 3, 2, [](Staged on) { jvp(on.call, on.tangents); }};
  if (options.call.backward)
    return {Pass::dq, 3, 2, [](Staged on) { backward(on.call, on.gradients); }};
  return {Pass::forward, 1, 1, [](Staged on) { forward(on.call); }};
}

bool has_grad_out(const TimedStage& stage) { return needs_score_gradient(stage.pass); }

// `draw` is random_inputs or small_random_inputs.
reference::Inputs inputs_for(const TimedStage& stage, const Attention& call,
                             reference::Inputs (*draw)(const Attention&, bool)) {
  reference::Inputs inputs = draw(call, has_grad_out(stage));
  if (!reads_tangents(stage.pass)) return inputs;
  inputs.skips_backward = true;
  inputs.tensors.merge(reference::random_tangents(inputs));
  return inputs;
}

// Two operations for each column of each score in the band.
double operations(const runtime::Shape& shape, const TimedStage& stage) {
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
      stage.head_products * shape.head_size + stage.value_products * shape.value_size;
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

// Of each of the stage's main kernels, which this compiles.
std::vector<std::string> kernel_schedules(const Attention& call, const TimedStage& stage) {
  const runtime::ContextScope context;
  const runtime::Plan plan = runtime::plan_of(call, context, stage.pass);
  const runtime::WantedGradients wanted = runtime::every_gradient(runtime::Shape(call));
  const runtime::Passes passes =
      stage.pass == Pass::d2q   ? runtime::double_backward_passes(plan.variant, wanted)
      : stage.pass == Pass::jvp ? runtime::jvp_passes(plan.variant)
      : stage.pass == Pass::dq  ? runtime::backward_passes(plan.variant, wanted, plan.overrides)
                                : runtime::forward_passes(plan.variant, plan.overrides);
  load_kernels(plan, passes);
  std::vector<std::string> schedules;
  for (const Pass pass : passes) {
    if (!is_helper(pass)) schedules.push_back(plan.kernel(pass).kernel.schedule_text());
  }
  return schedules;
}

// Compiles side by side, and returns each schedule with all its fields.
std::vector<std::string> spelled_out(const BenchOptions& options, const TimedStage& stage) {
  const auto spell = [&](const std::string& schedule) {
    Attention call = options.call.call();
    call.schedule = schedule;
    return fmt::to_string(fmt::join(kernel_schedules(call, stage), ","));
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
  const TimedStage stage = timed_stage(options);
  const std::vector<std::string> spelled = spelled_out(options, stage);
  reference::Inputs inputs = inputs_for(stage, options.call.call(), random_inputs);
  if (options.sampling) add_built_lists(inputs, *options.sampling);
  const double density = shape.is_sparse() ? density_in_band(inputs) : 1;
  for (const std::string& schedule : schedules) check(inputs, schedule, kCheckedRows);
  // The reference for dK and dV needs every row, so they are checked on a smaller call.
  if (has_grad_out(stage)) {
    const reference::Inputs small =
        inputs_for(stage, options.call.call(), reference::small_random_inputs);
    for (const std::string& schedule : schedules) check(small, schedule, reference::kEveryRow);
  }

  // Schedules alternate, so that a drifting clock treats all alike.
  reference::StagedCall staged(inputs, false);
  staged.run();
  const auto enqueue = [&] { stage.enqueue(staged); };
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
    const double tflops = density * operations(shape, stage) / microseconds / 1e6;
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
  const runtime::LoadedKernel& loaded = plan.kernel(Pass::forward);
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
