// The C interface, through its shared library, against the C++ one.

#include <future>
#include <nlohmann/json.hpp>

#include "attnjit/attnjit.h"
#include "cache/files.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/custom.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/scoped.hpp"

namespace attnjit::testing {
namespace {

template <class Tensor>
attnjit_tensor in_c(const Tensor& tensor) {
  return {tensor.data, static_cast<int>(tensor.dtype) + ATTNJIT_F16,
          static_cast<int>(tensor.sizes.size()), tensor.sizes.begin(),
          tensor.strides.size() != 0 ? tensor.strides.begin() : nullptr};
}

attnjit_attention plain_c_call(const Attention& call) {
  attnjit_attention result{};
  result.struct_size = sizeof result;
  result.q = in_c(call.q);
  result.k = in_c(call.k);
  result.v = in_c(call.v);
  result.out = in_c(call.out);
  result.lse = in_c(call.lse);
  return result;
}

void expect_ok(attnjit_status status) {
  INFO(attnjit_last_error());
  REQUIRE(status == ATTNJIT_OK);
}

void expect_bad_input(attnjit_status status, const char* phrase) {
  CHECK(status == ATTNJIT_BAD_INPUT);
  CHECK_THAT(attnjit_last_error(), contains(phrase));
}

template <class Function, class... Arguments>
nlohmann::json json_from(Function function, Arguments... arguments) {
  char* text = nullptr;
  expect_ok(function(arguments..., &text));
  nlohmann::json parsed = nlohmann::json::parse(text);
  attnjit_free(text);
  return parsed;
}

TEST_CASE("a training step from C, with every field set, matches float64", "[c]") {
  reference::Inputs inputs = Case{.queries = 20, .keys = 24, .head_size = 16}.training();
  inputs["q_starts"] = offsets({0, 8, 20});
  inputs["kv_starts"] = offsets({0, 10, 24});
  inputs["kv_lengths"] = offsets({9, 13});
  inputs["mask"] = booleans({20, 24}, [](auto row, auto key) { return (row + key) % 7 != 0; });
  inputs["key_mask"] = booleans({1, 24}, [](auto, auto key) { return key % 5 != 0; });
  inputs["bias"] = HostTensor::random(DType::bf16, {20, 24}, 5);
  inputs["alibi_slopes"] = floats({0.25F});
  inputs["sinks"] = floats({0.5F});
  inputs.options = {.causal = Causal::bottom_right,
                    .scale = 0.3F,
                    .window = {6, -1},
                    .softcap = 4.F,
                    .dropout = {0.25F, 7, 9},
                    .masked_score = -2.F,
                    .diagonal = -2};
  inputs.options.out.dtype = DType::f32;
  reference::StagedCall staged(inputs);
  const Attention& given = staged.call;
  attnjit_attention call = plain_c_call(given);
  call.statistics = in_c(given.statistics);
  call.q_starts = in_c(given.q_starts);
  call.kv_starts = in_c(given.kv_starts);
  call.kv_lengths = in_c(given.kv_lengths);
  call.mask = in_c(given.mask);
  call.key_mask = in_c(given.key_mask);
  call.bias = in_c(given.bias);
  call.alibi_slopes = in_c(given.alibi_slopes);
  call.sinks = in_c(given.sinks);
  call.window = {true, 6, -1};
  call.scale = {true, 0.3F};
  call.softcap = {true, 4};
  call.masked_score = {true, -2};
  call.causal = ATTNJIT_CAUSAL_BOTTOM_RIGHT;
  call.diagonal = -2;
  call.dropout_rate = 0.25F;
  call.dropout_seed = 7;
  call.dropout_offset = 9;
  call.family = "portable";
  const Gradients& grad = staged.gradients;
  const attnjit_gradients gradients{
      sizeof gradients, in_c(grad.out),  in_c(grad.lse),   in_c(grad.q), in_c(grad.k),
      in_c(grad.v),     in_c(grad.bias), in_c(grad.sinks), nullptr,      0};

  expect_ok(attnjit_workspace_bytes(&call, &gradients, &call.workspace_bytes));
  attnjit_buffer* workspace = nullptr;
  expect_ok(attnjit_buffer_create(nullptr, call.workspace_bytes, &workspace));
  call.workspace = attnjit_buffer_data(workspace);
  expect_ok(attnjit_check_sequences(&call, nullptr));
  expect_ok(attnjit_forward(&call, nullptr));
  expect_ok(attnjit_backward(&call, &gradients, nullptr));
  staged.write_keep_mask();
  check(inputs, staged.outputs());
  attnjit_buffer_destroy(workspace);
}

// A call whose forward has run, with a tangent for every input. Its other results start as NaN.
class MovedCall : public reference::StagedCall {
 public:
  explicit MovedCall(const reference::Inputs& inputs) : StagedCall(inputs) {
    const auto direction = [&](const char* name) {
      const HostTensor& of = *inputs.find(name);
      return add<Input>(name, HostTensor::random(of.dtype, of.sizes, 20 + own_.size()));
    };
    moves = {direction("q"),
             direction("k"),
             direction("v"),
             direction("bias"),
             direction("sinks"),
             add<Output>("out", outputs().at("out")),
             add<Output>("lse", outputs().at("lse"))};
    reserve_workspace();
    forward(call);
  }

  Tensors results() {
    Tensors all = outputs();
    for (const auto& [name, buffer] : memory_)
      buffer.copy_to((all["tangent_" + name] = own_.at(name)).bytes.data());
    return all;
  }

  Tangents moves;

 private:
  template <class Tensor>
  Tensor add(const std::string& name, const HostTensor& tensor) {
    own_[name] = tensor;
    const auto place = memory_.try_emplace(name, tensor.bytes.data(), tensor.bytes.size()).first;
    return {place->second.data(), tensor.dtype, tensor.sizes};
  }

  Tensors own_;
  std::map<std::string, DeviceBuffer> memory_;
};

TEST_CASE("the JVP and the double backward from C have the bits that C++ gives", "[c]") {
  reference::Inputs inputs = Case{.queries = 20, .keys = 24, .head_size = 16}.training();
  inputs["bias"] = HostTensor::random(DType::bf16, {20, 1}, 5);
  inputs["sinks"] = floats({0.5F});
  inputs.options.family = "portable";
  MovedCall in_cpp(inputs);
  std::size_t bytes = double_backward_workspace_bytes(in_cpp.call, in_cpp.moves, in_cpp.gradients);
  const DeviceBuffer room(bytes);
  in_cpp.call.workspace = {room.data(), bytes};
  jvp(in_cpp.call, in_cpp.moves);
  double_backward(in_cpp.call, in_cpp.moves, in_cpp.gradients);

  MovedCall staged(inputs);
  attnjit_attention call = plain_c_call(staged.call);
  call.statistics = in_c(staged.call.statistics);
  call.bias = in_c(staged.call.bias);
  call.sinks = in_c(staged.call.sinks);
  call.family = "portable";
  const Gradients& grad = staged.gradients;
  const attnjit_gradients gradients{
      sizeof gradients, in_c(grad.out),  in_c(grad.lse),   in_c(grad.q), in_c(grad.k),
      in_c(grad.v),     in_c(grad.bias), in_c(grad.sinks), nullptr,      0};
  Tangents& moves = staged.moves;
  attnjit_tangents tangents{sizeof tangents,  in_c(moves.q),     in_c(moves.k),   in_c(moves.v),
                            in_c(moves.bias), in_c(moves.sinks), in_c(moves.out), in_c(moves.lse)};
  expect_ok(
      attnjit_double_backward_workspace_bytes(&call, &tangents, &gradients, &call.workspace_bytes));
  const DeviceBuffer workspace(call.workspace_bytes);
  call.workspace = workspace.data();
  expect_ok(attnjit_jvp(&call, &tangents, nullptr));
  expect_ok(attnjit_double_backward(&call, &tangents, &gradients, nullptr));
  const Tensors results = staged.results();
  CHECK(same_bits(results, in_cpp.results()));
  for (const char* const name : {"tangent_out", "tangent_lse", "grad_q", "grad_bias", "grad_sinks"})
    CHECK(std::abs(results.at(name).get(0)) > 0);

  // A tangent that is left out takes a row of zeros.
  tangents.v = {};
  moves.v = {};
  expect_ok(attnjit_jvp_workspace_bytes(&call, &tangents, &bytes));
  CHECK((bytes > 0 && bytes == jvp_workspace_bytes(staged.call, moves)));
  expect_bad_input(attnjit_jvp(&call, nullptr, nullptr), "tangents: expected a pointer");
  tangents.struct_size = offsetof(attnjit_tangents, lse);
  expect_bad_input(attnjit_jvp(&call, &tangents, nullptr), "tangents: expected struct_size");
}

TEST_CASE("C prepares, explains and warms the kernels that read tangents", "[c]") {
  // A miss names the kernel and the manifest's entry, and takes no compile.
  const TemporaryDirectory folder;
  const ScopedVariable cache("ATTNJIT_CACHE_DIR", folder.path());
  const ScopedVariable no_compiles("ATTNJIT_COMPILE", "off");
  const reference::Inputs inputs = Case{.head_size = 24}.inputs();
  const Attention described = reference::describe(inputs);
  attnjit_attention call = plain_c_call(described);
  call.schedule = "jvp.stages=3,d2q.stages=3";  // which no other test loads
  const auto expect_miss = [](attnjit_status status, const char* phrase) {
    CHECK(status == ATTNJIT_NOT_CACHED);
    CHECK_THAT(attnjit_last_error(), contains(phrase));
  };
  const attnjit_length_range lengths{70, 70, 300, 300};
  expect_miss(attnjit_prepare_jvp(&call, &lengths, nullptr), R"("jvp":true)");
  expect_miss(attnjit_prepare_double_backward(&call, &lengths, nullptr),
              R"("double_backward":true)");
  expect_miss(attnjit_explain_jvp(&call, nullptr, nullptr), "attnjit_jvp_bf16_d24");
  expect_miss(attnjit_explain_double_backward(&call, nullptr, nullptr), "attnjit_d2q_bf16_d24");

  const std::string manifest = folder.path() / "calls.json";
  cache::replace_file(manifest, R"({"version": 1, "calls": [{"max_queries": 1}]})");
  const auto kernels = [&](std::size_t size, bool jvp, bool double_backward) -> int {
    const attnjit_warm_options options{size, nullptr, nullptr, false,          true,
                                       0,    {},      jvp,     double_backward};
    return json_from(attnjit_warm, manifest.c_str(), &options)["kernels"];
  };
  constexpr std::size_t kSize = sizeof(attnjit_warm_options);
  CHECK(kernels(kSize, true, false) > kernels(kSize, false, false));
  CHECK(kernels(kSize, false, true) > kernels(kSize, true, false));
  // As in the first release.
  CHECK(kernels(offsetof(attnjit_warm_options, jvp), true, true) == kernels(kSize, false, false));
}

TEST_CASE("C keeps a mask's summary for the backward", "[c][summary]") {
  reference::Inputs inputs = Case{.keys = 512}.training();
  inputs["mask"] = booleans({70, 512}, [](auto row, auto key) { return key <= 5 * row; });
  reference::StagedCall staged(inputs);
  attnjit_attention call = plain_c_call(staged.call);
  call.statistics = in_c(staged.call.statistics);
  call.mask = in_c(staged.call.mask);
  const Gradients& grad = staged.gradients;
  const attnjit_gradients gradients{sizeof gradients,
                                    in_c(grad.out),
                                    in_c(grad.lse),
                                    in_c(grad.q),
                                    in_c(grad.k),
                                    in_c(grad.v),
                                    {},
                                    {},
                                    nullptr,
                                    0};
  std::size_t bytes = 0;
  expect_ok(attnjit_mask_summary_bytes(&call, &bytes));
  const DeviceBuffer summary(bytes);
  auto size = static_cast<std::int64_t>(bytes);
  call.mask_summary = {summary.data(), ATTNJIT_I8, 1, &size, nullptr};
  expect_ok(attnjit_workspace_bytes(&call, &gradients, &call.workspace_bytes));
  const DeviceBuffer workspace(call.workspace_bytes);
  call.workspace = workspace.data();
  expect_ok(attnjit_forward(&call, nullptr));
  expect_ok(attnjit_backward(&call, &gradients, nullptr));
  check(inputs, staged.outputs());
  --size;
  expect_bad_input(attnjit_forward(&call, nullptr), "mask_summary");
}

TEST_CASE("C builds, checks, draws and trains with block lists and functions", "[c]") {
  reference::Inputs inputs = Case{.queries = 40, .keys = 70, .head_size = 16}.training();
  inputs.options.blocks = {.query_block = 16, .key_block = 32};
  const HostTensor gain = inputs["tensors.gain"] = floats({0.5F});
  add_mask(inputs, "kv_idx < q_idx + ahead", [](Position at) { return at.kv_idx < at.q_idx + 9; });
  add_score(inputs, "score * gain[0] * more", [](double score, Position) { return score * 0.75; });
  inputs.options.functions.scalars = {{"ahead", 9}, {"more", 1.5F}};
  reference::StagedCall staged(inputs);
  const Attention& given = staged.call;
  const attnjit_named_tensor tensor{"gain", in_c(given.functions.tensors[0].tensor)};
  std::array<attnjit_named_scalar, 2> scalars{
      {{"ahead", ATTNJIT_I32, 9}, {"more", ATTNJIT_F32, 1.5}}};
  attnjit_attention call = plain_c_call(given);
  call.statistics = in_c(given.statistics);
  attnjit_functions functions{sizeof functions,
                              given.functions.mask.c_str(),
                              given.functions.score.c_str(),
                              &tensor,
                              1,
                              scalars.data(),
                              2};

  const DeviceBuffer memory(sizeof(std::int32_t) * 4 * 9);
  const std::array<std::int64_t, 4> sizes{1, 1, 3, 3};
  const auto list = [&](std::ptrdiff_t i) {
    return attnjit_tensor{static_cast<std::int32_t*>(memory.data()) + 9 * i, ATTNJIT_I32,
                          i % 2 == 0 ? 3 : 4, sizes.data(), nullptr};
  };
  const attnjit_block_lists lists{sizeof lists, list(0), list(1), list(2), list(3), 16, 32};
  call.functions = &functions;
  call.blocks = &lists;
  expect_ok(attnjit_build_blocks(&functions, 40, 70, &lists, ATTNJIT_EVERY_SCORE, nullptr));
  expect_ok(attnjit_check_blocks(&call, nullptr));
  const nlohmann::json picture = json_from(attnjit_draw_mask, &call, 0, 0, nullptr);
  CHECK((picture["full_blocks"] == 1 && picture["partial_blocks"] == 4 && picture["blocks"] == 9));

  const Gradients& grad = staged.gradients;
  const attnjit_named_tensor grad_gain{"gain", in_c(grad.tensors[0].tensor)};
  const attnjit_gradients gradients{sizeof gradients,
                                    in_c(grad.out),
                                    {},
                                    in_c(grad.q),
                                    in_c(grad.k),
                                    in_c(grad.v),
                                    {},
                                    {},
                                    &grad_gain,
                                    1};
  expect_ok(attnjit_workspace_bytes(&call, &gradients, &call.workspace_bytes));
  const DeviceBuffer workspace(call.workspace_bytes);
  call.workspace = workspace.data();
  expect_ok(attnjit_forward(&call, nullptr));
  expect_ok(attnjit_backward(&call, &gradients, nullptr));
  const Tensors& outputs = staged.outputs();
  check_closely(inputs, outputs);
  // Scaling the gain is the same as scaling q.
  double expected = 0;
  for (std::int64_t i = 0; i < inputs["q"].count(); ++i)
    expected += inputs["q"].get(i) * outputs.at("grad_q").get(i) / gain.get(0);
  CHECK(std::abs(outputs.at("grad_tensors.gain").get(0) - expected) < 0.1);

  scalars[0].value = 0.5;
  expect_bad_input(attnjit_forward(&call, nullptr), "ahead: expected an int");
  functions.scalars = nullptr;
  expect_bad_input(attnjit_forward(&call, nullptr), "scalars: expected a pointer");
  functions.struct_size = 0;
  expect_bad_input(attnjit_forward(&call, nullptr), "functions: expected struct_size");
}

TEST_CASE("C appends with every field, and then attends to listed keys", "[c]") {
  // A quarter turn of the first two pairs is exact, and so are these numbers over their scales.
  reference::Inputs inputs =
      Case{.queries = 2, .keys = 2, .head_size = 16, .dtype = DType::f16}.inputs();
  refill(inputs["k"], [](auto row, auto column, float) { return float(column % 4 + row); });
  refill(inputs["v"], [](auto row, auto column, float) { return float(column % 3 - row); });
  std::map<std::string, DeviceBuffer> buffers;
  std::map<std::string, Input> described;
  const auto staged = [&](const std::string& name, const HostTensor& tensor) {
    const HostTensor& kept = inputs[name] = tensor;
    const auto place = buffers.try_emplace(name, kept.bytes.data(), kept.bytes.size()).first;
    return in_c(described[name] = {place->second.data(), kept.dtype, kept.sizes});
  };
  HostTensor cos = floats({9, 9, 0, 0}), sin = floats({9, 9, 1, 1});
  cos.sizes = sin.sizes = {2, 2};
  attnjit_append call{};
  call.struct_size = sizeof call;
  call.k = staged("k", inputs["k"]);
  call.v = staged("v", inputs["v"]);
  call.q = staged("q", inputs["q"]);
  call.q_out = staged("q_out", inputs["q"]);
  call.k_cache = staged("k_cache", HostTensor::unwritten(DType::e5m2, {2, 4, 1, 16}));
  call.v_cache = staged("v_cache", inputs["k_cache"]);
  call.k_scale = staged("k_scale", floats({0.5F}));
  call.v_scale = staged("v_scale", floats({0.25F}));
  call.rotary_cos = staged("cos", cos);
  call.rotary_sin = staged("sin", sin);
  call.rotary_interleaved = true;
  call.positions = staged("positions", offsets({1, 1}));
  call.q_starts = staged("starts", offsets({0, 2}));
  call.kv_lengths = staged("lengths", offsets({3}));
  call.page_table = staged("table", HostTensor::of_integers(DType::i32, {1, 1}, {1}));
  expect_ok(attnjit_append_kv(&call, nullptr));
  call.slots = call.positions;
  expect_bad_input(attnjit_append_kv(&call, nullptr), "no page_table beside slots");

  for (const auto& [name, buffer] : buffers) buffer.copy_to(inputs[name].bytes.data());
  for (int i = 0; i < 32; ++i) {
    const auto turned = [i](const HostTensor& rows) {
      return i % 16 >= 4 ? rows.get(i) : (i % 2 == 0 ? -1.F : 1.F) * rows.get(i ^ 1);
    };
    CHECK(inputs["k_cache"].get(5 * 16 + i) == 2 * turned(inputs["k"]));
    CHECK(inputs["v_cache"].get(5 * 16 + i) == 4 * inputs["v"].get(i));
    CHECK(inputs["q_out"].get(i) == turned(inputs["q"]));
  }

  const reference::Inputs listed{
      {{"q", inputs["q_out"]},
       {"k", inputs["k_cache"]},
       {"v", inputs["v_cache"]},
       {"key_indices", HostTensor::of_integers(DType::i32, {1, 2, 2}, {5, -1, 6, 5})}}};
  reference::StagedCall attention(listed);
  attention.reserve_workspace();
  attnjit_attention attend = plain_c_call(attention.call);
  attend.key_indices = in_c(attention.call.key_indices);
  attend.workspace = attention.call.workspace.data;
  attend.workspace_bytes = attention.call.workspace.bytes;
  expect_ok(attnjit_forward(&attend, nullptr));
  check(listed, attention.outputs());
}

TEST_CASE("C takes queries in e4m3, with their scale", "[c]") {
  reference::Inputs inputs = Case{.dtype = DType::e4m3}.inputs();
  inputs["q_scale"] = floats({1.5F});
  inputs.options.out.dtype = DType::bf16;
  reference::StagedCall staged(inputs);
  staged.reserve_workspace();
  attnjit_attention call = plain_c_call(staged.call);
  call.q_scale = in_c(staged.call.q_scale);
  call.workspace = staged.call.workspace.data;
  call.workspace_bytes = staged.call.workspace.bytes;
  expect_ok(attnjit_forward(&call, nullptr));
  CHECK(check(inputs, staged.outputs()).relative_error < 0.03);
}

TEST_CASE("a later layer from C reuses the plan of the first", "[c]") {
  reference::Inputs inputs = Case{.queries = 50, .heads = 6, .key_heads = 2}.inputs();
  add_pages(inputs, 2, 60, 16);
  inputs["q_starts"] = offsets({0, 49, 50});
  inputs["kv_lengths"] = offsets({900, 30});
  inputs.options.causal = Causal::bottom_right;
  reference::StagedCall first(inputs);
  first.run();
  inputs["q"] = HostTensor::random(DType::bf16, inputs["q"].sizes, 9);
  reference::StagedCall later(inputs);
  attnjit_attention call = plain_c_call(later.call);
  call.q_starts = in_c(first.call.q_starts);
  call.kv_lengths = in_c(first.call.kv_lengths);
  call.page_table = in_c(first.call.page_table);
  call.causal = ATTNJIT_CAUSAL_BOTTOM_RIGHT;
  call.workspace = first.call.workspace.data;
  call.workspace_bytes = first.call.workspace.bytes;
  call.reuse_plan = true;
  expect_ok(attnjit_forward(&call, nullptr));
  CHECK(same_bits(later.outputs(), run(inputs)));
}

TEST_CASE("C decodes from quantised pages, with the bits that C++ gives", "[c]") {
  reference::Inputs inputs =
      Case{.batch = 2, .queries = 1, .heads = 2, .key_heads = 1, .head_size = 16}.inputs();
  add_pages(inputs, 2, 90, 16);
  inputs["kv_lengths"] = offsets({1400, 30});
  quantise(inputs, GENERATE(DType::e4m3, DType::i8), {2, 1});
  inputs.options.splits = GENERATE(0, 3);
  inputs.options.batch_invariant = true;
  reference::StagedCall staged(inputs);
  const Attention& given = staged.call;
  attnjit_attention call = plain_c_call(given);
  call.kv_lengths = in_c(given.kv_lengths);
  call.page_table = in_c(given.page_table);
  call.k_scale = in_c(given.k_scale);
  call.v_scale = in_c(given.v_scale);
  call.splits = static_cast<std::int32_t>(given.splits);
  call.batch_invariant = true;
  expect_bad_input(attnjit_forward(&call, nullptr), "workspace");
  expect_ok(attnjit_workspace_bytes(&call, nullptr, &call.workspace_bytes));
  CHECK(call.workspace_bytes == workspace_bytes(given));
  const DeviceBuffer workspace(call.workspace_bytes);
  call.workspace = workspace.data();
  expect_ok(attnjit_forward(&call, nullptr));
  check_closely(inputs, staged.outputs());
  CHECK(same_bits(staged.outputs(), run(inputs)));
}

TEST_CASE("C merges, shows dropout's mask and advances its state", "[c]") {
  const std::array<float, 6> host{1, 3, 0, 0, 0, 0};  // two outputs, their LSE, and the results
  const DeviceBuffer memory(host.data(), sizeof host);
  const std::array<std::int64_t, 3> ones{1, 1, 1};
  const auto at = [&](int i) {
    return attnjit_tensor{static_cast<float*>(memory.data()) + i, ATTNJIT_F32, 3, ones.data(),
                          nullptr};
  };
  const std::array<attnjit_partial, 2> parts{{{at(0), at(2)}, {at(1), at(3)}}};
  const attnjit_tensor out = at(4);
  expect_ok(attnjit_merge(parts.data(), parts.size(), &out, nullptr, nullptr));
  std::array<float, 6> merged{};
  memory.copy_to(merged.data());
  CHECK(std::abs(merged[4] - 2) < 1e-5);

  std::array<std::int64_t, 2> state{5, 8};
  const DeviceBuffer state_memory(state.data(), sizeof state);
  const std::int64_t two = 2;
  const attnjit_tensor state_tensor{state_memory.data(), ATTNJIT_I64, 1, &two, nullptr};
  expect_ok(attnjit_advance_dropout(&state_tensor, nullptr));
  state_memory.copy_to(state.data());
  CHECK(state == std::array<std::int64_t, 2>{5, 9});

  reference::Inputs inputs = Case{.queries = 8, .keys = 8}.inputs();
  inputs.options.dropout = {0.5F, 5, 9};
  const Attention described = reference::describe(inputs);
  attnjit_attention call = plain_c_call(described);
  call.dropout_rate = 0.5F;
  call.dropout_state = state_tensor;
  const DeviceBuffer keep_memory(64);
  const Output keep{keep_memory.data(), DType::boolean, {1, 1, 8, 8}};
  const attnjit_tensor keep_in_c = in_c(keep);
  std::array<char, 64> from_c{};
  std::array<char, 64> from_cpp{};
  expect_ok(attnjit_dropout_mask(&call, &keep_in_c, nullptr));
  keep_memory.copy_to(from_c.data());
  dropout_mask(described, keep);
  keep_memory.copy_to(from_cpp.data());
  CHECK(from_c == from_cpp);
}

TEST_CASE("bad input from C gets a status and a message, on its own thread", "[c]") {
  const reference::Inputs inputs = Case{}.inputs();
  const Attention described = reference::describe(inputs);
  const auto refusal = [&](const char* phrase, auto change) {
    attnjit_attention call = plain_c_call(described);
    change(call);
    expect_bad_input(attnjit_forward(&call, nullptr), phrase);
  };
  refusal("expected struct_size", [](auto& call) { call.struct_size = 0; });
  refusal("k: expected a dtype", [](auto& call) { call.k.dtype = 0; });
  refusal("v: expected a rank", [](auto& call) { call.v.rank = 9; });
  refusal("q: expected sizes", [](auto& call) { call.q.sizes = nullptr; });
  refusal("causal: expected", [](auto& call) { call.causal = 3; });
  expect_bad_input(attnjit_forward(nullptr, nullptr), "call: expected a pointer");
  expect_bad_input(attnjit_warm(nullptr, nullptr, nullptr), "manifest: expected a pointer");
  CHECK(std::async(std::launch::async, [] { return std::string(attnjit_last_error()); })
            .get()
            .empty());
}

TEST_CASE("an older or newer C program's struct is read, and a cut one is refused", "[c]") {
  const reference::Inputs inputs = Case{}.inputs();
  const Attention described = reference::describe(inputs);
  struct {
    attnjit_attention call;
    std::int64_t later_field;
  } newer{plain_c_call(described), 0};
  newer.call.schedule = "stages=3";
  newer.call.struct_size = sizeof newer;
  CHECK(json_from(attnjit_explain, &newer.call, nullptr)["schedule_source"] == "caller");
  newer.call.struct_size = offsetof(attnjit_attention, diagonal);  // as in the first release
  newer.call.diagonal = INT64_MAX;
  CHECK(json_from(attnjit_explain, &newer.call, nullptr)["schedule_source"] == "caller");
  newer.call.struct_size = sizeof newer;
  newer.later_field = 1;
  expect_bad_input(attnjit_forward(&newer.call, nullptr), "newer than attnjit");
  newer.call.struct_size = offsetof(attnjit_attention, schedule);
  expect_bad_input(attnjit_forward(&newer.call, nullptr), "expected struct_size");
}

TEST_CASE("C prepares, tunes, warms and tidies", "[c]") {
  const reference::Inputs inputs = Case{}.inputs();
  const Attention described = reference::describe(inputs);
  const attnjit_attention call = plain_c_call(described);
  const attnjit_length_range one_bucket{0, 1, 0, 0};
  expect_ok(attnjit_prepare(&call, &one_bucket, nullptr));
  expect_ok(attnjit_prepare_backward(&call, &one_bucket, nullptr));
  CHECK(json_from(attnjit_explain_backward, &call, nullptr).size() == 2);

  const TemporaryDirectory folder;
  const std::string manifest = folder.path() / "calls.json";
  cache::replace_file(manifest,
                      R"({"version": 1, "calls": [{"head_size": 16, "max_queries": 1}]})");
  const attnjit_tuning_options tuning{sizeof tuning, true, true, "sm_80", nullptr, {}};
  CHECK(json_from(attnjit_tune, &call, &tuning).size() == 3);
  CHECK(json_from(attnjit_tune_manifest, manifest.c_str(), &tuning).size() == 3);

  const char* const directory = folder.path().c_str();
  const std::array<const char*, 2> architectures{"sm_86", nullptr};
  attnjit_warm_options warming{
      sizeof warming, architectures.data(), directory, false, false, 1, {}, false, false};
  warming.progress.function = [](const char*, void*) { return true; };
  CHECK(attnjit_warm(manifest.c_str(), &warming, nullptr) == ATTNJIT_STOPPED);
  warming.progress = {};
  const int kernels = json_from(attnjit_warm, manifest.c_str(), &warming)["missing"];
  CHECK_THAT(json_from(attnjit_list_cache, directory).dump(), contains(R"("head_size":16)"));
  const attnjit_prune_options pruning{
      sizeof pruning, directory, true, {true, 1 << 30}, {true, 3600}};
  CHECK(json_from(attnjit_prune_cache, &pruning)["files"] == 0);
  CHECK(json_from(attnjit_clear_cache, directory)["files"] == kernels);
}

}  // namespace
}  // namespace attnjit::testing
