// `prepare` and its like, for a stage that is known only at run time.
#pragma once

#include "attnjit/attnjit.hpp"
#include "generator/spec/stage.hpp"

namespace attnjit::runtime {

void prepare_stage(const Attention& call, generator::Stage stage, const LengthRange& lengths,
                   Stream stream);

}  // namespace attnjit::runtime
