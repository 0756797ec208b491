// The operands of 8-bit products in a forward's workspace. templates/abi/slabs.h has their layout.
#pragma once

#include "runtime/launch/backward/common_keys.hpp"
#include "runtime/launch/launcher.hpp"

namespace attnjit::runtime {

class Slabs {
 public:
  // Takes no room unless some device would give the call such products.
  Slabs(const WorkspaceRequest& request, Scratch& scratch);

  // Enqueues the helpers, and tells a main loop how heads and queries' terms then lie.
  void write(kernel::MainloopArguments& mainloop, const Work& work) const;

  View queries;  // absent if kernels read the caller's
  View keys, values;

 private:
  View query_terms_;
  CommonKeys common_keys_;
};

}  // namespace attnjit::runtime
