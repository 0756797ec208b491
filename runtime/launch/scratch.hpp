// Hands out a workspace, one contiguous tensor after another. With no memory, it only counts.
#pragma once

#include <cstddef>

#include "runtime/call/view.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::runtime {

class Scratch {
 public:
  // Others have the first `used` bytes.
  Scratch(void* workspace, std::size_t used) : base_(device_address(workspace)), bytes_(used) {}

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

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  CUdeviceptr base_;
  std::size_t bytes_;
};

}  // namespace attnjit::runtime
