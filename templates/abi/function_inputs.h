// The values that a user's mask and score functions read by name. Host and kernel share this file.
#pragma once

namespace attnjit::kernel {

constexpr int kMostFunctionTensors = 16;
constexpr int kMostFunctionScalars = 16;
constexpr int kMostFunctionAxes = 5;

// NOLINTBEGIN(modernize-avoid-c-arrays): NVRTC has no <array>
struct FunctionTensor {
  const char* data;
  int last[kMostFunctionAxes];  // the greatest index along each axis
  unsigned strides[kMostFunctionAxes];
};

// Each kind is in the order of its names.
struct FunctionInputs {
  FunctionTensor tensors[kMostFunctionTensors];
  unsigned scalars[kMostFunctionScalars];  // the bits of an int or a float
};
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace attnjit::kernel
