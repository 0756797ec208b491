// When kernels are compiled. Each test has a schedule that no other uses, so that its kernels
// start unloaded.

#include <future>
#include <latch>
#include <vector>

#include "runtime/cuda/driver.hpp"
#include "runtime/plan/kernel_store.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scoped.hpp"

namespace attnjit::testing {
namespace {

using runtime::compile_count;

struct EmptyCache {
  TemporaryDirectory directory;
  ScopedVariable setting{"ATTNJIT_CACHE_DIR", directory.path()};
};

TEST_CASE_METHOD(EmptyCache, "many threads that ask at once share one compile", "[plan]") {
  constexpr int kThreads = 8;
  const int compiles = compile_count();
  std::latch start(kThreads);
  const auto inputs_of = [](int thread) { return Case{.queries = 70 + thread}.inputs(); };
  std::vector<std::future<Tensors>> results;
  results.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    results.push_back(std::async(std::launch::async, [&, thread] {
      start.arrive_and_wait();
      reference::StagedCall staged(inputs_of(thread));
      staged.call.schedule = "block_n=32,stages=5";
      forward(staged.call);
      // A new thread has no context, and must be left with none.
      CUcontext context = nullptr;
      runtime::driver().context_get_current(&context);
      if (context != nullptr) throw std::logic_error("a context was left current");
      return staged.outputs();
    }));
  }
  for (int thread = 0; thread < kThreads; ++thread) {
    check_closely(inputs_of(thread), results[thread].get());
  }
  CHECK(compile_count() == compiles + 1);
}

TEST_CASE_METHOD(EmptyCache, "after prepare, calls need neither NVRTC nor the disk", "[plan]") {
  constexpr std::string_view kSchedule = "stages=3,ping_pong=0";
  Attention call = reference::describe(Case{.causal = Causal::top_left}.inputs());
  prepare(call, {.max_queries = 1});  // the helpers, which earlier tests may have loaded or not
  call.schedule = kSchedule;
  const int compiles = compile_count();
  prepare(call, {.max_queries = 31});
  CHECK(compile_count() == compiles + 1);
  prepare(call, {.min_keys = 257});
  CHECK(compile_count() == compiles + 2);
  prepare(call, {.min_keys = 100, .max_keys = 130});

  std::filesystem::remove_all(directory.path());
  const ScopedVariable no_compiler("ATTNJIT_NVRTC", "/nonexistent");
  for (const std::int64_t length : {1, 100, 129, 1030}) {
    const auto inputs =
        Case{.queries = length, .keys = length, .causal = Causal::bottom_right, .scale = -0.1F}
            .inputs();
    reference::StagedCall staged(inputs);
    staged.call.schedule = kSchedule;
    forward(staged.call);
    check_closely(inputs, staged.outputs());
  }
  CHECK_THROWS_WITH(prepare(call, {.min_keys = 5, .max_keys = 4}),
                    contains("min_keys <= max_keys"));
}

TEST_CASE_METHOD(EmptyCache, "preparing covers the backward, and any layout of the bias",
                 "[plan]") {
  const auto with_bias = [](const Dims& sizes) {
    reference::Inputs inputs = Case{.queries = 9, .keys = 16}.training();
    inputs["bias"] = HostTensor::random(DType::bf16, sizes, 5);
    inputs["kv_lengths"] = offsets({11});
    inputs.options.schedule =
        "block_n=16,dq.block_n=16,dkv.block_n=16,dbias.block_n=16,dkeybias.block_n=16";
    return inputs;
  };
  const reference::Inputs example = with_bias({9, 16});
  prepare(reference::describe(example), {.max_keys = 100});
  prepare_backward(reference::describe(example), {.max_keys = 100});
  const int compiles = compile_count();
  for (const Dims& sizes : {Dims{9, 16}, Dims{16}, Dims{9, 1}}) {
    const reference::Inputs inputs = with_bias(sizes);
    reference::StagedCall staged(inputs);
    staged.run();
    check(inputs, staged.outputs());
  }
  CHECK(compile_count() == compiles);
}

TEST_CASE_METHOD(EmptyCache, "a forward with statistics compiles its backward too", "[plan]") {
  reference::StagedCall staged(Case{.queries = 9, .keys = 9}.training());
  staged.call.schedule =
      "block_n=16,stages=7,dq.block_n=16,dq.stages=7,dkv.block_n=16,dkv.stages=7";
  forward(staged.call);
  const int compiles = compile_count();
  staged.run();
  CHECK(compile_count() == compiles);

  staged.call.schedule = "block_n=16,stages=7,dq.stages=1";
  CHECK_NOTHROW(forward(staged.call));
  CHECK_THROWS_WITH(staged.run(), contains("two stages"));
}

TEST_CASE_METHOD(EmptyCache, "a failed compile is tried again by the next call", "[plan]") {
  const auto inputs = Case{}.inputs();
  reference::StagedCall staged(inputs);
  staged.call.schedule = "block_n=32,stages=6";
  {
    const ScopedVariable no_compiler("ATTNJIT_NVRTC", "/nonexistent");
    CHECK_THAT(message_of<std::runtime_error>([&] { forward(staged.call); }),
               contains("NVRTC was not found"));
  }
  forward(staged.call);
  check_closely(inputs, staged.outputs());
}

TEST_CASE("calls of one shape but other strides or types get their own kernels", "[plan]") {
  const auto check_with = [](DType dtype, std::int64_t column_step) {
    const auto inputs = Case{.queries = 9, .keys = 40, .dtype = dtype}.inputs();
    check_closely(inputs, run(inputs, "", {.column_step = column_step}));
  };
  for (int round = 0; round < 2; ++round) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
      check_with(dtype, 1);
      check_with(dtype, 2);
    }
  }
}

TEST_CASE("explain reports the schedule that a call gets", "[plan]") {
  Attention call = reference::describe(Case{}.inputs());
  call.schedule = "stages=3";
  const Explanation explanation = explain(call);
  CHECK(explanation.family == "hopper");
  CHECK(explanation.architecture == "sm_90a");
  CHECK_THAT(explanation.schedule, contains("block_m=128,block_n=128,stages=3"));
  CHECK(explanation.threads == 384);
  CHECK(explanation.registers == 168);
  CHECK(explanation.shared_bytes > 128 * 1024);
}

TEST_CASE("explain shows the inputs, and why a family was passed over", "[plan]") {
  const Explanation explanation = explain(reference::describe(Case{.head_size = 13}.inputs()));
  CHECK(explanation.family == "portable");
  CHECK(explanation.inputs.at(0) == "q: bf16 [1, 70, 1, 13]");
  REQUIRE(explanation.families.size() == 5);
  CHECK_THAT(explanation.families[3].reasons.at(0), contains("multiple of 8 up to 512, found 13"));
  CHECK(explanation.families[4].reasons.empty());
}

}  // namespace
}  // namespace attnjit::testing
