#pragma once

#include "attnjit/attnjit.hpp"
#include "generator/kernel.hpp"
#include "runtime/compile_log.hpp"
#include "runtime/kernel_store.hpp"

namespace attnjit::runtime {

inline Explanation explanation_of(const generator::Kernel& kernel, const Image& cubin) {
  const Resources resources = read_compile_log(cubin.compilation.log);
  return {.family = std::string(kernel.family),
          .architecture = generator::name_of(kernel.variant.architecture),
          .schedule = generator::to_text(kernel.schedule, kernel.variant.pass),
          .threads = kernel.threads,
          .registers = resources.registers,
          .shared_bytes = kernel.shared_bytes,
          .spilled_bytes = resources.spilled_bytes,
          .warnings = resources.warnings,
          .kernel = kernel.entry_point};
}

}  // namespace attnjit::runtime
