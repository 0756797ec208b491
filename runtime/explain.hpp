#pragma once

#include "attnjit/attnjit.hpp"
#include "generator/kernel.hpp"
#include "runtime/compile_log.hpp"

namespace attnjit::runtime {

inline Explanation explanation_of(const generator::Kernel& kernel, const Resources& resources) {
  return {.family = std::string(kernel.family),
          .architecture = generator::name_of(kernel.variant.architecture),
          .schedule = generator::to_text(kernel.schedule),
          .threads = kernel.threads,
          .registers = resources.registers,
          .shared_bytes = kernel.shared_bytes,
          .spilled_bytes = resources.spilled_bytes};
}

}  // namespace attnjit::runtime
