// What the pair family's fused backward takes.
#pragma once

#include "abi/helper_arguments.h"

namespace attnjit::kernel {

struct PairFusedGradientArguments {
  GradientArguments keys;
  MappedTensor out;
  MatrixView grad_q;
  MatrixView parts;  // as in PairBiasGradientArguments; null if the bias needs no gradient
  RowTermsArguments rows;
};

}  // namespace attnjit::kernel
