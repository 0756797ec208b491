// The counters from which grids draw their tiles must start at zero. A helper that comes before the
// main kernels anyway clears them in passing.
#pragma once

#include "abi/helper_arguments.h"
#include "core/base.cuh"

namespace attnjit::kernel {

DEVICE void clear_in_passing(u32* tickets) {
  if (tickets && blockIdx.x == 0 && threadIdx.x < kTickets) tickets[threadIdx.x] = 0;
}

// Where there is no such helper. Unlike a memset, this lets the next kernel start early.
template <class Config>
DEVICE void clear_tickets(const ClearTicketsArguments& args) {
  clear_in_passing(args.tickets);
}

}  // namespace attnjit::kernel
