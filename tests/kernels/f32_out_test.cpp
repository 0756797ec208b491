// Results in f32 from 16-bit inputs.

#include <cmath>

#include "runtime/plan/kernel_store.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/decode.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

HostTensor converted(const HostTensor& tensor, DType dtype) {
  HostTensor result = HostTensor::unwritten(dtype, tensor.sizes);
  for (Index i = 0; i < tensor.count(); ++i) result.set(i, tensor.get(i));
  return result;
}

// Zero queries give equal weights, which 16 bits hold exactly. Only f32's own roundings are left.
reference::Inputs with_exact_weights(reference::Inputs inputs) {
  refill(inputs["q"], [](Index, Index, float) { return 0.F; });
  inputs.options.out.dtype = DType::f32;
  return inputs;
}

reference::Inputs call_of_kind(const std::string& kind) {
  Case call{.queries = 70, .keys = 150, .head_size = 32, .dtype = DType::f16};
  if (kind == "unaligned") call.head_size = 13;
  if (kind == "wide") call.value_size = 520;
  if (kind == "two launches") call.value_size = 272;
  if (kind == "pair") call = {.batch = 3, .queries = 70, .keys = 72, .head_size = 32};
  if (kind == "decode" || kind == "splits") call.queries = 3;
  reference::Inputs inputs = call.inputs();
  if (kind == "portable") inputs.options.family = "portable";
  if (kind == "decode") inputs.options.splits = 1;
  if (kind == "splits") {
    inputs.options.splits = 3;
    quantise(inputs, DType::i8, {1});
  }
  if (kind == "pair") {
    inputs["key_mask"] = booleans({3, 72}, [](Index entry, Index key) { return key > entry; });
    inputs.options.masked_score = -1e9F;
  }
  return inputs;
}

TEST_CASE("every family writes f32 without rounding to 16 bits first", "[f32_out]") {
  const std::string kind = GENERATE(as<std::string>(), "usual", "portable", "unaligned", "wide",
                                    "two launches", "pair", "decode", "splits");
  CAPTURE(kind);
  reference::Inputs inputs = call_of_kind(kind);
  inputs.options.out.dtype = DType::f32;
  if (kind == "pair")
    CHECK((explain(reference::describe(inputs)).family == "pair") == runs_hopper());
  const Tensors outputs = run(inputs, "", {.order = {0, 2, 1}, .gap = 16});
  CHECK(outputs.at("out").dtype == DType::f32);
  check_closely(inputs, outputs);
  inputs = with_exact_weights(inputs);
  CHECK(check(inputs, run(inputs)).relative_error < 2e-6);
}

TEST_CASE("a grad_out in f32 is rounded to the inputs' type", "[f32_out]") {
  const Index size = GENERATE(72, 13);
  CAPTURE(size);
  auto inputs = Case{.queries = 40, .keys = 70, .heads = 2, .head_size = size}.training();
  inputs.options.out.dtype = DType::f32;
  inputs["grad_out"] = HostTensor::random(DType::f32, inputs["grad_out"].sizes, 5);
  const Tensors outputs = run(inputs, "", {.gap = 3, .column_step = 2, .only = "grad_out"});
  check_closely(inputs, outputs);
  inputs["grad_out"] = converted(inputs["grad_out"], DType::bf16);
  CHECK(same_bits(outputs, run(inputs)));
}

// A sink's gradient is a sum of the rows' terms alone.
TEST_CASE("the backward reads all the bits of an output in f32", "[f32_out]") {
  auto inputs = with_exact_weights(Case{.queries = 3, .keys = 7, .head_size = 72}.training());
  inputs["sinks"] = floats({-1});
  const Tensors outputs = run(inputs);
  check(inputs, outputs);
  const double expected = reference::expect(inputs, outputs).at("grad_sinks").front().second.value;
  CHECK(std::abs(outputs.at("grad_sinks").get(0) / expected - 1) < 2e-5);
}

TEST_CASE("an output that is left out can ask to prepare for f32", "[f32_out]") {
  auto inputs = Case{.queries = 40, .keys = 70, .head_size = 72}.training();
  inputs.options.out.dtype = DType::f32;
  const Attention call = reference::describe(inputs);
  CHECK_THAT(explain(call).kernel, contains("_f32_out"));
  prepare(call, {40, 40, 70, 70});
  prepare_backward(call, {40, 40, 70, 70});
  const int compiles = runtime::compile_count();
  check_closely(inputs, run(inputs));
  CHECK(runtime::compile_count() == compiles);
}

TEST_CASE("a grad_out in f32 needs an output in f32", "[f32_out]") {
  auto inputs = Case{}.training();
  inputs["grad_out"] = converted(inputs["grad_out"], DType::f32);
  CHECK_THAT(message_of<std::invalid_argument>([&] { run(inputs); }),
             contains("grad_out: expected the type bf16, found f32"));
}

}  // namespace
}  // namespace attnjit::testing
