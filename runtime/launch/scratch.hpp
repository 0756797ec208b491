// Hands out a workspace, one contiguous tensor after another. With no memory, it only counts.
#pragma once

#include <algorithm>
#include <cstddef>

#include "runtime/call/view.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::runtime {

class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(void* workspace) : base_(device_address(workspace)) {}

  View add(DType dtype, const Extents& extents) {
    bytes_ = generator::round_up(static_cast<std::int64_t>(bytes_), kVectorBytes);
    const Form form{dtype, "bghrc", extents};
    const View view(
        "workspace",
        Input{reinterpret_cast<const void*>(base_ + bytes_), dtype, dims_of(extents, form.axes)},
        form);
    bytes_ += view.bytes;
    return view;
  }

  // Leaves at least the first `used` bytes to others.
  void skip(std::size_t used) { bytes_ = std::max(bytes_, used); }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  CUdeviceptr base_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace attnjit::runtime
