// An attention call on device copies of host tensors.
#pragma once

#include <list>
#include <map>
#include <optional>

#include "attnjit/attnjit.hpp"
#include "attnjit/device_buffer.hpp"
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
  // The outputs start as NaN. They are out and lse; with grad_out, every gradient; and if asked
  // for, dropout's keep mask.
  explicit StagedCall(const Inputs& inputs, bool wants_keep = true);

  Attention call;
  Gradients gradients;

  // Runs the forward, and then with grad_out the backward, on the null stream. The backward reuses
  // the forward's mask summary.
  void run();

  // For those who launch its passes themselves.
  void reserve_workspace();
  void clear_outputs();
  void write_keep_mask();

  // Waits for the null stream.
  const Tensors& outputs();

 private:
  void reserve_mask_summary();

  Tensors outputs_;
  std::map<std::string, DeviceBuffer> buffers_;
  std::optional<DeviceBuffer> workspace_, mask_summary_;
};

}  // namespace attnjit::reference
