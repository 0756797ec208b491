#include "tests/support/attention.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "attnjit/device_buffer.hpp"
#include "generator/select/families.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/reference/random_inputs.hpp"
#include "runtime/reference/scores.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

// A device copy of a tensor, laid out as a Placement says.
class PlacedTensor {
 public:
  PlacedTensor(const HostTensor& tensor, const Placement& placement, std::int64_t shift)
      : tensor_(tensor),
        shift_(shift * generator::bytes_of(tensor.dtype)),
        strides_(tensor.sizes),
        bytes_(scatter(placement)),
        buffer_(bytes_.data(), bytes_.size()) {}

  template <class Tensor>
  void describe(Tensor& tensor) const {
    tensor = {static_cast<char*>(buffer_.data()) + shift_, tensor_.dtype, tensor_.sizes, strides_};
  }

  HostTensor gather() {
    buffer_.copy_to(bytes_.data());
    for_each_run([&](char* dense, std::size_t offset, std::size_t length) {
      std::memcpy(dense, &bytes_[offset], length);
      std::memset(&bytes_[offset], 0xff, length);
    });
    CHECK(bytes_.find_first_not_of('\xff') == std::string::npos);
    return tensor_;
  }

 private:
  std::string scatter(const Placement& placement) {
    const std::size_t rank = tensor_.sizes.size();
    std::int64_t span = rank > 3 ? placement.column_step : 1;
    const auto lay_out = [&](std::size_t axis) {
      strides_[axis] = span;
      span = span * tensor_.sizes[axis] + placement.gap;
    };
    if (rank > 3) lay_out(rank - 1);
    std::for_each(placement.order.rbegin(), placement.order.rend(), [&](int axis) {
      if (rank == 5 && axis == 2) lay_out(3);
      lay_out(axis);
    });
    std::string bytes(shift_ + span * generator::bytes_of(tensor_.dtype), '\xff');
    for_each_run([&](const char* dense, std::size_t offset, std::size_t length) {
      std::memcpy(&bytes[offset], dense, length);
    });
    return bytes;
  }

  // Visits each stretch of elements that lie side by side.
  template <class Visit>
  void for_each_run(Visit visit) {
    const Dims& sizes = tensor_.sizes;
    const std::int64_t element = generator::bytes_of(tensor_.dtype);
    const std::size_t last = sizes.size() - 1;
    const std::int64_t length = strides_[last] == 1 ? sizes[last] : 1;
    for (std::int64_t first = 0; first < tensor_.count(); first += length) {
      std::int64_t offset = 0;
      std::int64_t rest = first;
      for (std::size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis])
        offset += rest % sizes[axis] * strides_[axis];
      visit(&tensor_.bytes[first * element], shift_ + offset * element, length * element);
    }
  }

  HostTensor tensor_;
  std::int64_t shift_;  // in bytes
  Dims strides_;
  std::string bytes_;
  DeviceBuffer buffer_;
};

bool can_place(const std::string& name, const HostTensor& tensor) {
  if (name.ends_with("grad_bias") || name.ends_with("_idx")) return false;
  const std::size_t rank = tensor.sizes.size();
  return name.ends_with("lse") || name.ends_with("_scale") ? rank == 3 : rank >= 4;
}

}  // namespace

reference::Inputs Case::inputs() const {
  return {{{"q", HostTensor::random(dtype, {batch, queries, heads, head_size}, 4 * seed)},
           {"k", HostTensor::random(dtype, {batch, keys, key_heads, head_size}, 4 * seed + 1)},
           {"v", HostTensor::random(dtype, {batch, keys, key_heads, value_size.value_or(head_size)},
                                    4 * seed + 2)}},
          {.causal = causal, .scale = scale, .window = window},
          {},
          values_in_keys};
}

reference::Inputs Case::training() const {
  reference::Inputs result = inputs();
  result["grad_out"] = HostTensor::random(
      dtype, {batch, queries, heads, value_size.value_or(head_size)}, 4 * seed + 3);
  return result;
}

reference::Inputs Case::with_tangents() const {
  reference::Inputs result = training();
  result.skips_backward = true;
  result.tensors.merge(reference::random_tangents(result, 8 * seed));
  return result;
}

HostTensor offsets(const std::vector<std::int64_t>& values) {
  return HostTensor::of_integers(DType::i32, {std::ssize(values)}, values);
}

HostTensor floats(const std::vector<float>& values) {
  HostTensor tensor = HostTensor::unwritten(DType::f32, {std::ssize(values)});
  for (std::int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, values[i]);
  return tensor;
}

HostTensor booleans(const Dims& sizes,
                    const std::function<bool(std::int64_t, std::int64_t)>& is_true) {
  HostTensor tensor = HostTensor::unwritten(DType::boolean, sizes);
  const std::int64_t columns = sizes[sizes.size() - 1];
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    tensor.bytes[i] = is_true(i / columns % sizes[sizes.size() - 2], i % columns) ? 1 : 0;
  }
  return tensor;
}

void refill(HostTensor& tensor,
            const std::function<float(std::int64_t, std::int64_t, float)>& change) {
  const Dims& sizes = tensor.sizes;
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    tensor.set(i, change(i / sizes[3] / sizes[2] % sizes[1], i % sizes[3], tensor.get(i)));
  }
}

void add_key_indices(reference::Inputs& inputs, std::int64_t count, std::int64_t pages,
                     std::int64_t page_size) {
  const Dims sizes{inputs["q"].sizes[0], inputs["q"].sizes[1], count};
  std::vector<std::int64_t> slots(reference::element_count(sizes));
  std::mt19937_64 engine(slots.size());
  for (std::int64_t& slot : slots)
    slot = engine() % 8 == 0 ? -1 : static_cast<std::int64_t>(engine() % (pages * page_size));
  inputs["key_indices"] = HostTensor::of_integers(DType::i32, sizes, slots);
  for (const char* const name : {"k", "v"}) {
    Dims pool = inputs[name].sizes;
    pool[0] = pages;
    pool[1] = page_size;
    inputs[name] = HostTensor::random(inputs[name].dtype, pool, engine());
  }
}

void fill_unused_slots(reference::Inputs& inputs, float value) {
  const Dims keys = inputs["k"].sizes;
  const std::int64_t queries = inputs["q"].sizes[1];
  std::vector<bool> used_queries(inputs["q"].sizes[0] * queries);
  std::vector<bool> used_keys(keys[0] * keys[1]);
  const bool has_indices = inputs.find("key_indices") != nullptr;
  for (const reference::Sequence& sequence : reference::sequences_of(inputs)) {
    if (sequence.index < 0) continue;
    std::fill_n(used_queries.begin() + sequence.batch * queries + sequence.first_query,
                sequence.queries, true);
    for (std::int64_t i = 0; i < sequence.keys * (has_indices ? sequence.queries : 1); ++i) {
      const std::int64_t slot =
          reference::stored_row(inputs, sequence, i % sequence.keys, i / sequence.keys);
      if (slot >= 0 && slot < std::ssize(used_keys)) used_keys[slot] = true;
    }
  }
  for (const std::string name :
       {"q", "k", "v", "grad_out", "k_scale", "v_scale", "tangent_q", "tangent_k", "tangent_v"}) {
    if (inputs.find(name) == nullptr) continue;
    HostTensor& tensor = inputs[name];
    if (name.ends_with("_scale") && !runtime::is_per_token(tensor.sizes, keys)) continue;
    const std::vector<bool>& used =
        name.ends_with("q") || name == "grad_out" ? used_queries : used_keys;
    for (std::int64_t i = 0, count = tensor.count(); i < count; ++i) {
      if (!used[i / (count / std::ssize(used))]) tensor.set(i, value);
    }
  }
}

generator::Architecture architecture() {
  return runtime::device(runtime::ContextScope().ordinal()).architecture;
}

bool runs_hopper() {
  return generator::family_for({architecture(), DType::bf16, 64, 64},
                               runtime::overrides_of({}).family)
             ->name == "hopper";
}

Tensors run(const reference::Inputs& inputs, const std::string& schedule,
            const Placement& placement) {
  reference::StagedCall staged(inputs);
  staged.call.schedule = schedule;
  const Tensors unwritten = staged.outputs();
  std::map<std::string, PlacedTensor> placed;
  staged.for_each_tensor([&](const char* key, auto& tensor) {
    const std::string name = key;
    const HostTensor* const host =
        unwritten.contains(name) ? &unwritten.at(name) : inputs.find(name);
    if (host == nullptr || !can_place(name, *host) ||
        (!placement.only.empty() && name != placement.only))
      return;
    const std::int64_t shift =
        name.ends_with("bias") || name == "grad_out" || name == placement.only ? placement.shift
                                                                               : 0;
    placed.try_emplace(name, *host, placement, shift).first->second.describe(tensor);
  });
  if (inputs.values_in_keys) runtime::put_values_in_keys(staged.call);
  if (placement.expands_keys) {
    for (Input* const tensor : {&staged.call.k, &staged.call.v})
      tensor->strides[tensor->sizes.size() - 2] = 0;
  }

  staged.run();
  Tensors outputs = staged.outputs();
  for (auto& [name, tensor] : outputs) {
    if (placed.contains(name)) tensor = placed.at(name).gather();
  }
  return outputs;
}

reference::Comparison check(const reference::Inputs& inputs, const Tensors& outputs) {
  reference::Comparison comparison = reference::compare(inputs, outputs);
  INFO(comparison.fault);
  CHECK(comparison.fault.empty());
  return comparison;
}

void check_closely(const reference::Inputs& inputs, const Tensors& outputs) {
  const DType dtype = inputs["q"].dtype;
  const double rounding = dtype == DType::bf16  ? 0x1p-8
                          : dtype == DType::f16 ? 0x1p-11
                          : inputs.options.tf32 ? 0x1p-10
                                                : 0x1p-18;
  const reference::Comparison comparison = check(inputs, outputs);
  CHECK(comparison.relative_error < rounding);
  CHECK(comparison.gradient_error < 2 * rounding);
  CHECK(comparison.tangent_error < rounding);
  CHECK(comparison.tangent_gradient_error < 2 * rounding);
}

bool same_bits(const Tensors& a, const Tensors& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const auto& x, const auto& y) { return x.second.bytes == y.second.bytes; });
}

}  // namespace attnjit::testing
