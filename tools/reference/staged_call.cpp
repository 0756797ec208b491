#include "tools/reference/staged_call.hpp"

namespace attnjit::reference {
namespace {

DeviceBuffer upload(const HostTensor& tensor) { return {tensor.bytes.data(), tensor.bytes.size()}; }

}  // namespace

Attention describe(const Inputs& inputs) {
  return {.q = {nullptr, inputs.q.dtype, inputs.q.sizes},
          .k = {nullptr, inputs.k.dtype, inputs.k.sizes},
          .v = {nullptr, inputs.v.dtype, inputs.v.sizes},
          .causal = inputs.causal,
          .scale = inputs.scale};
}

StagedCall::StagedCall(const Inputs& inputs)
    : call(describe(inputs)),
      host_(Outputs::unwritten(inputs)),
      q_(upload(inputs.q)),
      k_(upload(inputs.k)),
      v_(upload(inputs.v)),
      out_(upload(host_.out)),
      lse_(upload(host_.lse)) {
  call.q.data = q_.data();
  call.k.data = k_.data();
  call.v.data = v_.data();
  call.out = {out_.data(), host_.out.dtype, host_.out.sizes};
  call.lse = {lse_.data(), host_.lse.dtype, host_.lse.sizes};
}

const Outputs& StagedCall::outputs() {
  out_.copy_to(host_.out.bytes.data());
  lse_.copy_to(host_.lse.bytes.data());
  return host_;
}

}  // namespace attnjit::reference
