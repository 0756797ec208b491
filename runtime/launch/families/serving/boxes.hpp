// The tensor maps through which the serving family copies whole blocks of keys and values.
#pragma once

#include "runtime/launch/launcher.hpp"
#include "templates/abi/serving_arguments.h"

namespace attnjit::runtime::serving {

// Leaves `box_rows` zero where threads must gather every block.
void map_boxes(kernel::ServingArguments& arguments, const generator::Kernel& kernel,
               const Problem& problem);

}  // namespace attnjit::runtime::serving
