#include "runtime/reference/random_inputs.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "runtime/call/shape.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/masks/read_back.hpp"
#include "runtime/plan/variant_of.hpp"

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
  if (shape.q_starts) inputs["q_starts"] = starts(shape.queries);
  if (shape.q_starts && !shape.page_table) inputs["kv_starts"] = starts(shape.keys);
  if (shape.kv_lengths)
    inputs["kv_lengths"] = HostTensor::of_integers(DType::i32, {shape.sequences},
                                                   std::vector(shape.sequences, shape.mean_keys()));
  if (!shape.page_table) return;
  std::vector<std::int64_t> pages(shape.pool_pages);
  std::iota(pages.begin(), pages.end(), 0);
  std::shuffle(pages.begin(), pages.end(),
               std::minstd_rand(1));  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  inputs["page_table"] =
      HostTensor::of_integers(DType::i32, {shape.sequences, shape.keys / shape.page_size}, pages);
  if (shape.kv_starts)
    inputs["kv_starts"] = HostTensor::of_integers(DType::i32, {shape.sequences},
                                                  std::vector<std::int64_t>(shape.sequences));
}

void add_key_indices(Inputs& inputs, const Shape& shape) {
  std::minstd_rand engine(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::uniform_int_distribution<std::int64_t> slot(0, shape.pool_pages * shape.page_size - 1);
  std::vector<std::int64_t> slots(shape.batch * shape.queries * shape.keys);
  std::generate(slots.begin(), slots.end(), [&] { return slot(engine); });
  inputs["key_indices"] =
      HostTensor::of_integers(DType::i32, {shape.batch, shape.queries, shape.keys}, slots);
}

// A copy of what a view spans, which is on the host or on a device, made contiguous.
HostTensor copy_of(const View& view, const Dims& sizes) {
  const std::string span = runtime::read_bytes(view, nullptr);
  HostTensor tensor = HostTensor::unwritten(view.dtype, sizes);
  const int bytes = generator::bytes_of(view.dtype);
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    std::int64_t offset = 0;
    std::int64_t rest = i;
    for (std::size_t axis = view.sizes.size(); axis-- > 0; rest /= view.sizes[axis])
      offset += rest % view.sizes[axis] * view.strides[axis];
    tensor.bytes.replace(i * bytes, bytes, span, offset, bytes);
  }
  return tensor;
}

// What the functions read decides which blocks there are, so it is kept where the call has it.
void add_function_tensors(Inputs& inputs, const Attention& call, const Shape& shape) {
  for (const auto& [name, tensor] : call.functions.tensors) {
    const runtime::NamedViews& views = shape.functions.tensors();
    const View& view = *std::find_if(
        views.begin(), views.end(), [&name = name](const View& each) { return each.name == name; });
    inputs[runtime::key_of_named(name)] =
        view.data != nullptr ? copy_of(view, tensor.sizes)
        : generator::is_float(tensor.dtype)
            ? HostTensor::random(tensor.dtype, tensor.sizes, inputs.tensors.size())
        : tensor.dtype == DType::boolean
            ? mostly_true(tensor.sizes)
            : HostTensor::of_integers(tensor.dtype, tensor.sizes,
                                      std::vector<std::int64_t>(element_count(tensor.sizes)));
  }
}

// Each row has the block on the diagonal as a partial one, and a quarter of the others as full
// ones.
void add_random_lists(Inputs& inputs, const Shape& shape) {
  const std::int64_t rows = runtime::divide_up(shape.queries, shape.blocks.query_block);
  const std::int64_t width = runtime::divide_up(shape.keys, shape.blocks.key_block);
  std::minstd_rand engine(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<std::int64_t> diagonal(rows);
  std::vector<std::int64_t> counts(rows);
  std::vector<std::int64_t> indices(rows * width);
  for (std::int64_t row = 0; row < rows; ++row) {
    diagonal[row] = row * width / rows;
    for (std::int64_t block = 0; block < width; ++block) {
      if (block != diagonal[row] && engine() % 4 == 0) indices[row * width + counts[row]++] = block;
    }
  }
  inputs["mask_block_cnt"] =
      HostTensor::of_integers(DType::i32, {1, 1, 1}, {std::min<std::int64_t>(width, 1)});
  inputs["mask_block_idx"] = HostTensor::of_integers(DType::i32, {1, 1, rows, 1}, diagonal);
  inputs["full_block_cnt"] = HostTensor::of_integers(DType::i32, {1, 1, rows}, counts);
  inputs["full_block_idx"] = HostTensor::of_integers(DType::i32, {1, 1, rows, width}, indices);
}

void add_lists(Inputs& inputs, const Shape& given, const Shape& shape) {
  if (!shape.blocks) return;
  const bool fits = given.batch == shape.batch && given.heads() == shape.heads() &&
                    given.queries == shape.queries && given.keys <= shape.keys;
  if (!fits || shape.blocks.partial.counts.data == nullptr) return add_random_lists(inputs, shape);
  for (const View* const view : shape.blocks.views()) {
    if (*view) inputs[view->name] = copy_of(*view, runtime::dims_of(view->sizes, view->axes));
  }
}

// The shape's counts may differ from those of its tensors.
Inputs inputs_of(const Attention& call, Shape shape, bool backward) {
  // A staged bias stays so.
  if (can_stage_bias(Shape(call))) shape.keys = generator::round_up(shape.keys, 8);
  shape.sequences = shape.q_starts ? std::max<std::int64_t>(shape.sequences, 1) : shape.batch;
  if (shape.page_table) {
    shape.keys = generator::round_up(std::max<std::int64_t>(shape.keys, 1), shape.page_size);
    shape.pool_pages = std::max<std::int64_t>(shape.sequences, 1) * shape.keys / shape.page_size;
  }
  Inputs inputs{{}, call};
  Gradients unused;
  runtime::for_each_tensor(inputs.options, unused, [](const char*, auto& tensor) { tensor = {}; });
  inputs.options.workspace = {};
  inputs.options.reuse_plan = false;
  inputs.options.out.dtype = shape.out_dtype;
  inputs.options.diagonal = shape.diagonal;

  const auto add = [&](const char* name, DType dtype, const Dims& sizes) {
    inputs[name] = HostTensor::random(dtype, sizes, inputs.tensors.size());
  };
  const auto add_form = [&](const char* name, const runtime::Form& form) {
    add(name, form.dtype, runtime::dims_of(form.extents, form.axes));
  };
  add_form("q", shape.query_form(shape.head_size, ""));
  add_form("k", shape.key_form(shape.head_size, ""));
  add_form("v", shape.key_form(shape.value_size, ""));
  if (backward) add_form("grad_out", shape.out_form(""));
  if (shape.sinks) add_form("sinks", shape.sinks_form());
  inputs.values_in_keys = shape.values_in_keys;
  if (shape.key_indices) add_key_indices(inputs, shape);
  for (const char* const name : {"k_scale", "v_scale"}) {
    if (!shape.features.has_any(
            {generator::Feature::token_scales, generator::Feature::block_scales}))
      break;
    add_form(name, shape.token_scale_form());
    HostTensor& scales = inputs[name];
    for (std::int64_t i = 0; i < scales.count(); ++i) scales.set(i, std::exp2(scales.get(i) / 4));
  }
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
  add_lists(inputs, Shape(call), shape);
  add_function_tensors(inputs, call, shape);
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
  const std::int64_t entries = has_pair_form(shape) && shape.head_size <= 64 ? 9 : 2;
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
  if (shape.key_indices) {
    limit(shape.page_size, length);
    limit(shape.pool_pages, runtime::divide_up(2 * length, shape.page_size));
  }
  // The band must stay within the shorter sequences, or there would be nothing to check.
  shape.diagonal = std::clamp(shape.diagonal, -shape.keys / 2, shape.keys / 2);
  return inputs_of(call, shape, backward);
}

Tensors random_tangents(const Inputs& inputs, std::uint64_t seed) {
  seed += 1000;  // past those of the inputs themselves
  Tensors tangents;
  for (const std::string name : kDifferentiable) {
    if (const HostTensor* const tensor = inputs.find(name))
      tangents["tangent_" + name] = HostTensor::random(tensor->dtype, tensor->sizes, ++seed);
  }
  return tangents;
}

}  // namespace attnjit::reference
