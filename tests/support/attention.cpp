#include "tests/support/attention.hpp"

#include <algorithm>
#include <cstring>

#include "attnjit/device_buffer.hpp"
#include "generator/select/families.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/plan/dispatch.hpp"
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
    const bool has_columns = tensor_.sizes.size() == 4;
    std::int64_t span = has_columns ? tensor_.sizes[3] * placement.column_step + placement.gap : 1;
    if (has_columns) strides_[3] = placement.column_step;
    std::for_each(placement.order.rbegin(), placement.order.rend(), [&](int axis) {
      strides_[axis] = span;
      span = span * tensor_.sizes[axis] + placement.gap;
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
    const std::int64_t columns = sizes.size() == 4 ? sizes[3] : 1;
    const std::int64_t step = sizes.size() == 4 ? strides_[3] : 1;
    const std::int64_t length = step == 1 ? columns : 1;
    for (std::int64_t first = 0; first < tensor_.count(); first += length) {
      const std::int64_t i = first / columns;
      const std::int64_t offset = i / sizes[2] / sizes[1] * strides_[0] +
                                  i / sizes[2] % sizes[1] * strides_[1] +
                                  i % sizes[2] * strides_[2] + first % columns * step;
      visit(&tensor_.bytes[first * element], shift_ + offset * element, length * element);
    }
  }

  HostTensor tensor_;
  std::int64_t shift_;  // in bytes
  Dims strides_;
  std::string bytes_;
  DeviceBuffer buffer_;
};

}  // namespace

reference::Inputs Case::inputs() const {
  return {{{"q", HostTensor::random(dtype, {batch, queries, heads, head_size}, 4 * seed)},
           {"k", HostTensor::random(dtype, {batch, keys, key_heads, head_size}, 4 * seed + 1)},
           {"v", HostTensor::random(dtype, {batch, keys, key_heads, value_size.value_or(head_size)},
                                    4 * seed + 2)}},
          {.causal = causal, .scale = scale, .window = window}};
}

reference::Inputs Case::training() const {
  reference::Inputs result = inputs();
  result["grad_out"] = HostTensor::random(
      dtype, {batch, queries, heads, value_size.value_or(head_size)}, 4 * seed + 3);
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

void fill_unused_slots(reference::Inputs& inputs, float value) {
  const std::vector<reference::Sequence> sequences = reference::sequences_of(inputs);
  for (const std::string name : {"q", "k", "v", "grad_out"}) {
    if (inputs.find(name) == nullptr) continue;
    HostTensor& tensor = inputs[name];
    const bool of_keys = name == "k" || name == "v";
    const std::int64_t row_size = tensor.sizes[2] * tensor.sizes[3];
    std::vector<bool> used(tensor.sizes[0] * tensor.sizes[1]);
    for (const reference::Sequence& sequence : sequences) {
      if (sequence.index < 0) continue;
      for (std::int64_t i = 0; i < (of_keys ? sequence.keys : sequence.queries); ++i) {
        used[of_keys ? reference::stored_row(inputs, sequence, i)
                     : sequence.batch * tensor.sizes[1] + sequence.first_query + i] = true;
      }
    }
    for (std::int64_t row = 0; row < std::ssize(used); ++row) {
      for (std::int64_t i = 0; i < row_size && !used[row]; ++i)
        tensor.set(row * row_size + i, value);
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
  runtime::for_each_tensor(staged.call, staged.gradients, [&](const char* key, auto& tensor) {
    const std::string name = key;
    const HostTensor* const host =
        unwritten.contains(name) ? &unwritten.at(name) : inputs.find(name);
    if (host == nullptr || name == "grad_bias" || name.ends_with("_idx") ||
        (!placement.only.empty() && name != placement.only) ||
        host->sizes.size() != (name.ends_with("lse") ? 3 : 4))
      return;
    const std::int64_t shift =
        name == "bias" || name == "grad_out" || name == placement.only ? placement.shift : 0;
    placed.try_emplace(name, *host, placement, shift).first->second.describe(tensor);
  });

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
}

bool same_bits(const Tensors& a, const Tensors& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const auto& x, const auto& y) { return x.second.bytes == y.second.bytes; });
}

}  // namespace attnjit::testing
