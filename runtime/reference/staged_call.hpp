// An attention call on device copies of host tensors.
#pragma once

#include <list>
#include <map>
#include <optional>

#include "attnjit/attnjit.hpp"
#include "attnjit/device_buffer.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/reference/reference.hpp"

namespace attnjit::reference {

// The call with its inputs in host memory, which is enough for all but running it.
Attention describe(const Inputs& inputs);

// Functions whose tensors, which are contiguous, have moved from the host to the device.
struct StagedFunctions {
  explicit StagedFunctions(Functions on_host);

  Functions functions;
  std::list<DeviceBuffer> buffers;
};

class StagedCall {
 public:
  // The outputs start as NaN. They are out and lse; with grad_out, every gradient; with tangents,
  // the tangents of all those; and if asked for, dropout's keep mask.
  explicit StagedCall(const Inputs& inputs, bool wants_keep = true);

  Attention call;
  Gradients gradients;
  Tangents tangents;
  Gradients gradient_tangents;  // for the double backward

  // Calls visit(name, tensor) for each tensor of those four.
  template <class Visit>
  void for_each_tensor(Visit visit) {
    runtime::for_each_tensor(call, gradients, visit);
    runtime::for_each_tensor(tangents, visit);
    visit("tangent_grad_q", gradient_tangents.q);
    visit("tangent_grad_k", gradient_tangents.k);
    visit("tangent_grad_v", gradient_tangents.v);
    visit("tangent_grad_bias", gradient_tangents.bias);
    visit("tangent_grad_sinks", gradient_tangents.sinks);
    gradient_tangents.out = gradients.out;
    gradient_tangents.lse = gradients.lse;
  }

  // Runs the forward, and then the derivatives that the inputs ask for, on the null stream. They
  // reuse the forward's mask summary.
  void run();

  // For those who launch its passes themselves.
  void reserve_workspace();
  void clear_outputs();
  void write_keep_mask();

  // Waits for the null stream.
  const Tensors& outputs();

 private:
  void add_gradients(const Inputs& inputs, const std::string& prefix);
  void reserve_mask_summary();

  [[nodiscard]] bool has_backward() const { return outputs_.contains("grad_q"); }
  [[nodiscard]] bool has_jvp() const { return outputs_.contains("tangent_out"); }
  [[nodiscard]] bool has_double_backward() const { return outputs_.contains("tangent_grad_q"); }

  Tensors outputs_;
  std::map<std::string, DeviceBuffer> buffers_;
  std::optional<DeviceBuffer> workspace_, mask_summary_;
};

}  // namespace attnjit::reference
