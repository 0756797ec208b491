// An attention call on device copies of host tensors.
#pragma once

#include "attnjit/attnjit.hpp"
#include "attnjit/device_buffer.hpp"
#include "tools/reference/reference.hpp"

namespace attnjit::reference {

// The call's types, sizes and options, with no memory behind it.
Attention describe(const Inputs& inputs);

class StagedCall {
 public:
  // The outputs start as NaN.
  explicit StagedCall(const Inputs& inputs);

  Attention call;

  // Waits for the null stream.
  const Outputs& outputs();

 private:
  Outputs host_;
  DeviceBuffer q_, k_, v_, out_, lse_;
};

}  // namespace attnjit::reference
