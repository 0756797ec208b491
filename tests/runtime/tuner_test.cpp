// The tuner compiles, runs and checks real kernels here. Only its clock is made up, so that the
// tests know which schedule must win.

#include <future>

#include "cache/disk_cache.hpp"
#include "cache/files.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/plan/tuning_file.hpp"
#include "runtime/reference/random_inputs.hpp"
#include "runtime/tuner/tune.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scoped.hpp"

namespace attnjit::testing {
namespace {

namespace fs = std::filesystem;
using generator::Kernel;
using generator::Pass;

struct Tuner {
  TemporaryDirectory directory;
  fs::path file = directory.path() / "new folder" / "tuning.json";
  ScopedVariable setting{"ATTNJIT_TUNING", file};
  reference::Inputs inputs = Case{.queries = 20, .keys = 40, .head_size = 256}.inputs();
  TuningOptions options;
  int timings = 0;

  // So that later tests do not find this one's results.
  ~Tuner() { runtime::forget_tuning(); }

  template <class Clock>
  std::vector<KernelTuning> tune(Clock clock) {
    const runtime::TunedCall call{reference::describe(inputs), options.backward};
    return runtime::tune_calls(std::span(&call, 1), options, [&](const Kernel& kernel, auto&) {
      ++timings;
      return clock(kernel);
    });
  }

  [[nodiscard]] Explanation chosen() const { return explain(reference::describe(inputs)); }
};

// The best differs from the default in two fields, which no schedule of the first round does.
double two_changes(const Kernel& kernel) {
  if (kernel.family != "hopper") return 200;
  return 100 - 10 * (kernel.schedule.stages == 1) - 20 * (kernel.schedule.ping_pong == 0);
}

TEST_CASE_METHOD(Tuner, "an interrupted run resumes, and calls then use its winner", "[tuner]") {
  options.progress = [](std::string_view line) {
    if (line.find("timed 5 of") != std::string::npos) throw std::domain_error("stopped");
  };
  CHECK(chosen().schedule_source == "default");
  CHECK_THROWS_AS(tune(two_changes), std::domain_error);
  CHECK_FALSE(fs::exists(file));

  int timed = 0;
  options.progress = [&](std::string_view line) {
    timed += line.find("timed") != std::string::npos;
  };
  const KernelTuning result = tune(two_changes).at(0);
  CHECK(timed == std::ssize(result.ranking) - 5);
  CHECK(result.kept);
  CHECK(result.ranking.front().microseconds == 70);
  CHECK(result.present.microseconds == 100);
  CHECK(chosen().schedule_source == "tuning");
  CHECK(chosen().schedule == result.ranking.front().schedule);
  check_closely(inputs, run(inputs));
  for (const auto& left : fs::directory_iterator(file.parent_path()))
    CHECK(left.path().extension() != ".progress");

  const std::string stored = cache::read_file(file);
  CHECK_FALSE(tune(two_changes).at(0).kept);
  CHECK(cache::read_file(file) == stored);
}

TEST_CASE_METHOD(Tuner, "a gain within the noise is not kept", "[tuner]") {
  const KernelTuning result = tune([&](const Kernel& kernel) {
                                return 10 * two_changes(kernel) + 400 * (timings % 3);
                              }).at(0);
  CHECK(result.noise_microseconds > 300);
  CHECK_FALSE(result.kept);
  CHECK_FALSE(fs::exists(file));
}

TEST_CASE_METHOD(Tuner, "a schedule with wrong results is rejected, however fast", "[tuner]") {
  // Its cache entry gets the code of a kernel that exponentiates in the wrong base.
  const runtime::ContextScope context;
  inputs = Case{.queries = 20, .keys = 40, .head_size = 256, .value_size = 248}.inputs();
  runtime::Plan plan = runtime::plan_of(reference::describe(inputs), context);
  plan.overrides.schedule = "ping_pong=0";
  const Kernel victim = plan.choose(Pass::forward);
  Kernel wrong = victim;
  const std::string scale = "scale_.to_log2, -base_[r]";
  wrong.source.replace(wrong.source.rfind(scale), scale.size(), "1.1f * " + scale);
  const auto format = runtime::driver_format();
  const cache::DiskCache cache = cache::DiskCache::from_environment();
  const int nvrtc = std::stoi(runtime::fetch_image(wrong, format).nvrtc_version);
  const cache::Key planted = runtime::entry_key(key_of(victim, format), nvrtc);
  cache.store(planted, cache.load(runtime::entry_key(key_of(wrong, format), nvrtc)).value());

  const KernelTuning result = tune([&](const Kernel& kernel) {
                                return kernel.schedule == victim.schedule ? 1 : 100;
                              }).at(0);
  fs::remove(cache.path_of(planted));
  CHECK_FALSE(result.kept);
  CHECK(result.ranking.back().schedule == victim.schedule_text());
  CHECK_THAT(result.ranking.back().fault, contains("out[0, ") && contains("expected"));
}

TEST_CASE_METHOD(Tuner, "writers at the same time lose nothing", "[tuner]") {
  constexpr int kWriters = 16;
  std::vector<std::future<void>> writers(kWriters);
  for (int i = 0; i < kWriters; ++i) {
    const generator::TableEntry entry{
        std::to_string(i), {{80}, DType::f16, 64, 64}, 0, 128, "portable", "stages=2"};
    writers[i] = std::async(std::launch::async, runtime::update_tuning, file,
                            [=](auto& table) { table.add(nlohmann::json::array({entry})); });
  }
  for (auto& writer : writers) writer.get();
  CHECK(runtime::read_tuning(file).entries().size() == kWriters);
}

TEST_CASE_METHOD(Tuner, "a broken file is named, and never overwritten", "[tuner]") {
  fs::create_directories(file.parent_path());
  cache::replace_file(file, R"({"version": 1, "entr)");
  CHECK_THROWS_WITH(tune(two_changes), contains(file.string()));
  CHECK_THROWS_WITH(runtime::update_tuning(file, [](auto&) {}), contains(file.string()));
  CHECK(timings == 0);
  CHECK(cache::read_file(file) == "{\"version\": 1, \"entr");
}

TEST_CASE("trials have the kernels of the call that they stand for", "[tuner]") {
  const Input q{nullptr, DType::bf16, {1, 45, 12, 2, 32}};
  const Input packed{nullptr, DType::f16, {1, 45, 6, 64}};
  const Input shared{nullptr, DType::f16, {1, 45, 2, 64}};
  const Input starts{nullptr, DType::i32, {5}};
  const Input longer{nullptr, DType::bf16, {2, 336, 3, 8}};
  const Attention call =
      GENERATE_COPY(Attention{.q = longer,
                              .k = longer,
                              .v = longer,
                              .causal = Causal::top_left,
                              .bias = {nullptr, DType::bf16, {3, 336, 336}}},
                    Attention{.q = q,
                              .k = q,
                              .v = q,
                              .key_mask = {nullptr, DType::boolean, {1, 12, 45}},
                              .bias = {nullptr, DType::bf16, {2, 45, 45}, {2160, 48, 1}},
                              .masked_score = -1e9},
                    Attention{.q = packed,
                              .k = shared,
                              .v = shared,
                              .q_starts = starts,
                              .kv_starts = starts,
                              .kv_lengths = {nullptr, DType::i32, {4}},
                              .alibi_slopes = {nullptr, DType::f32, {4, 6}},
                              .sinks = {nullptr, DType::f32, {6}},
                              .dropout = {0.25}});
  const runtime::ContextScope context;
  const runtime::Plan plan = runtime::plan_of(call, context);
  runtime::Passes passes;
  passes.add(Pass::forward);
  for (const Pass pass :
       runtime::backward_passes(plan.variant, every_gradient(runtime::Shape(call))))
    passes.add(pass);
  for (const auto draw : {reference::random_inputs, reference::small_random_inputs}) {
    const reference::Inputs inputs = draw(call, true);
    CHECK((runtime::plan_of(reference::describe(inputs), context).variant == plan.variant));
    runtime::Trial trial(inputs, true, plan, passes);
    trial.run(Pass::dq, plan);
    const Tensors right = trial.outputs();
    check(inputs, right);

    Tensors changed = right;
    changed["grad_k"].set(70, changed["grad_k"].get(70) * 1.004F);
    CHECK(runtime::first_difference(changed, right, 0x1p-7).empty());
    changed["grad_k"].set(70, 9);
    CHECK_THAT(runtime::first_difference(changed, right, 0x1p-7), contains("of grad_k differs"));
  }
}

}  // namespace
}  // namespace attnjit::testing
