#include "tests/support/attention.hpp"

#include <algorithm>
#include <cstring>

#include "attnjit/device_buffer.hpp"
#include "generator/variant.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

using reference::HostTensor;

// A device copy of a tensor, laid out as a Placement says.
class PlacedTensor {
 public:
  PlacedTensor(const HostTensor& tensor, const Placement& placement)
      : tensor_(tensor),
        strides_(tensor.sizes),
        bytes_(scatter(placement)),
        buffer_(bytes_.data(), bytes_.size()) {}

  [[nodiscard]] Input input() const {
    return {buffer_.data(), tensor_.dtype, tensor_.sizes, strides_};
  }
  [[nodiscard]] Output output() const {
    return {buffer_.data(), tensor_.dtype, tensor_.sizes, strides_};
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
    std::int64_t span = has_columns ? tensor_.sizes[3] + placement.gap : 1;
    if (has_columns) strides_[3] = 1;
    std::for_each(placement.order.rbegin(), placement.order.rend(), [&](int axis) {
      strides_[axis] = span;
      span = span * tensor_.sizes[axis] + placement.gap;
    });
    std::string bytes(span * generator::bytes_of(tensor_.dtype), '\xff');
    for_each_run([&](const char* dense, std::size_t offset, std::size_t length) {
      std::memcpy(&bytes[offset], dense, length);
    });
    return bytes;
  }

  // Visits what lies at each index of the three outer axes.
  template <class Visit>
  void for_each_run(Visit visit) {
    const Dims& sizes = tensor_.sizes;
    const std::int64_t element = generator::bytes_of(tensor_.dtype);
    const std::int64_t length = element * (sizes.size() == 4 ? sizes[3] : 1);
    for (std::int64_t i = 0; i < sizes[0] * sizes[1] * sizes[2]; ++i) {
      const std::int64_t offset = i / sizes[2] / sizes[1] * strides_[0] +
                                  i / sizes[2] % sizes[1] * strides_[1] +
                                  i % sizes[2] * strides_[2];
      visit(&tensor_.bytes[i * length], offset * element, length);
    }
  }

  HostTensor tensor_;
  Dims strides_;
  std::string bytes_;
  DeviceBuffer buffer_;
};

}  // namespace

reference::Inputs Case::inputs() const {
  return {HostTensor::random(dtype, {batch, queries, heads, head_size}, 3 * seed),
          HostTensor::random(dtype, {batch, keys, key_heads, head_size}, 3 * seed + 1),
          HostTensor::random(dtype, {batch, keys, key_heads, head_size}, 3 * seed + 2), causal,
          scale};
}

void refill(HostTensor& tensor,
            const std::function<float(std::int64_t, std::int64_t, float)>& change) {
  const Dims& sizes = tensor.sizes;
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    tensor.set(i, change(i / sizes[3] / sizes[2] % sizes[1], i % sizes[3], tensor.get(i)));
  }
}

reference::Outputs run(const reference::Inputs& inputs, const std::string& schedule,
                       const Placement& placement) {
  const auto unwritten = reference::Outputs::unwritten(inputs);
  const PlacedTensor q(inputs.q, placement);
  const PlacedTensor k(inputs.k, placement);
  const PlacedTensor v(inputs.v, placement);
  PlacedTensor out(unwritten.out, placement);
  PlacedTensor lse(unwritten.lse, placement);
  const Attention call{q.input(),    k.input(),     v.input(),    out.output(),
                       lse.output(), inputs.causal, inputs.scale, schedule};
  // Under the emulator this also shows that the kernel assembles to a real cubin.
  CHECK(explain(call).registers > 0);
  forward(call);
  return {out.gather(), lse.gather()};
}

reference::Comparison check(const reference::Inputs& inputs, const reference::Outputs& outputs) {
  reference::Comparison comparison = reference::compare(inputs, outputs);
  INFO(comparison.fault);
  CHECK(comparison.fault.empty());
  return comparison;
}

void check_closely(const reference::Inputs& inputs, const reference::Outputs& outputs) {
  CHECK(check(inputs, outputs).relative_error < (inputs.q.dtype == DType::f16 ? 0x1p-11 : 0x1p-8));
}

}  // namespace attnjit::testing
