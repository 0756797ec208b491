// What the C interface's handle of a neighbourhood mask owns.
#pragma once

#include <vector>

#include "attnjit/attnjit.h"
#include "attnjit/device_buffer.hpp"
#include "attnjit/neighbourhood.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): its name is C's
struct attnjit_neighbourhood_mask {
  explicit attnjit_neighbourhood_mask(attnjit::NeighbourhoodMask built);

  // `blocks` and `functions` point into these.
  attnjit::NeighbourhoodMask mask;
  attnjit::DeviceBuffer memory;
  attnjit::BlockLists lists;
  std::vector<attnjit_named_scalar> scalars;

  attnjit_block_lists blocks{};
  attnjit_functions functions{};
};
