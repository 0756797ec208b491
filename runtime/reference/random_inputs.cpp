#include "runtime/reference/random_inputs.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "runtime/shape.hpp"
#include "runtime/tensor_names.hpp"

namespace attnjit::reference {
namespace {

using runtime::Extents;
using runtime::Shape;
using runtime::View;

HostTensor mostly_true(const Dims& sizes) {
  HostTensor tensor = HostTensor::unwritten(DType::boolean, sizes);
  std::minstd_rand engine(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (char& byte : tensor.bytes) byte = engine() % 8 != 0 ? 1 : 0;
  return tensor;
}

// An axis that the tensor broadcasts along stays so, even if it was expanded, unless a gradient
// needs it.
Dims resized(const View& view, Extents extents, bool has_gradient = false) {
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (has_gradient ? view.sizes[axis] == 1 : view.strides[axis] == 0) extents[axis] = 1;
  }
  return runtime::dims_of(extents, view.axes);
}

void add_sequences(Inputs& inputs, const Shape& shape) {
  const auto starts = [&](std::int64_t rows) {
    std::vector<std::int64_t> values;
    for (std::int64_t i = 0; i <= shape.sequences; ++i)
      values.push_back(i * rows / shape.sequences);
    return HostTensor::of_integers(DType::i32, {shape.sequences + 1}, values);
  };
  if (shape.q_starts) {
    inputs["q_starts"] = starts(shape.queries);
    inputs["kv_starts"] = starts(shape.keys);
  }
  if (shape.kv_lengths) {
    const std::vector lengths(shape.sequences, shape.keys / (shape.q_starts ? shape.sequences : 1));
    inputs["kv_lengths"] = HostTensor::of_integers(DType::i32, {shape.sequences}, lengths);
  }
}

// The shape's counts may differ from those of its tensors.
Inputs inputs_of(const Attention& call, Shape shape, bool backward) {
  // A staged bias stays so.
  if (Shape(call).variant({}).bias == generator::BiasKind::staged)
    shape.keys = generator::round_up(shape.keys, 8);
  shape.sequences = shape.q_starts ? std::max<std::int64_t>(shape.sequences, 1) : shape.batch;
  Inputs inputs{{}, call};
  Gradients unused;
  runtime::for_each_tensor(inputs.options, unused, [](const char*, auto& tensor) { tensor = {}; });
  inputs.options.workspace = {};

  const auto add = [&](const char* name, DType dtype, const Dims& sizes) {
    inputs[name] = HostTensor::random(dtype, sizes, inputs.tensors.size());
  };
  const auto add_form = [&](const char* name, const runtime::Form& form) {
    add(name, form.dtype, runtime::dims_of(form.extents, form.axes));
  };
  add_form("q", shape.query_form(shape.head_size, ""));
  add_form("k", shape.key_form(shape.head_size, ""));
  add_form("v", shape.key_form(shape.value_size, ""));
  if (backward) add_form("grad_out", shape.query_form(shape.value_size, ""));
  if (shape.sinks) add_form("sinks", shape.sinks_form());
  Extents scores = shape.score_form(DType::f32, true).extents;
  if (shape.bias) add("bias", shape.bias.dtype, resized(shape.bias, scores, backward));
  if (shape.mask) inputs["mask"] = mostly_true(resized(shape.mask, scores));
  if (shape.key_mask) inputs["key_mask"] = mostly_true(resized(shape.key_mask, scores));
  if (shape.alibi_slopes) {
    scores[runtime::kBatch] = shape.sequences;
    add("alibi_slopes", DType::f32, resized(shape.alibi_slopes, scores));
    HostTensor& slopes = inputs["alibi_slopes"];
    for (int i = 0; i < slopes.count(); ++i) slopes.set(i, std::ldexp(1.F, -1 - i % 8));
  }
  add_sequences(inputs, shape);
  return inputs;
}

}  // namespace

Inputs random_inputs(const Attention& call, bool backward) {
  return inputs_of(call, Shape(call), backward);
}

Inputs small_random_inputs(const Attention& call, bool backward) {
  constexpr std::int64_t kLongest = 333;  // more than any tile, and a multiple of none
  constexpr double kMostProducts = 1 << 24;
  Shape shape(call);
  const auto limit = [](std::int64_t& count, std::int64_t most) { count = std::min(count, most); };
  // The pair family needs enough entries to split them into slices.
  const std::int64_t entries = shape.has_pair_form() && shape.head_size <= 64 ? 9 : 2;
  const bool has_more_groups = shape.groups > shape.batch;
  limit(shape.batch, has_more_groups ? 2 : entries);
  limit(shape.groups, has_more_groups ? entries : 2);
  limit(shape.sequences, 2);
  limit(shape.group_key_heads, shape.group_key_heads < shape.group_heads ? 1 : 2);
  limit(shape.group_heads, 2);
  const auto size = static_cast<double>(std::max(shape.head_size, shape.value_size));
  const auto length =
      std::min(kLongest, static_cast<std::int64_t>(std::sqrt(kMostProducts / size)));
  limit(shape.queries, length);
  limit(shape.keys, length);
  return inputs_of(call, shape, backward);
}

}  // namespace attnjit::reference
