#include "runtime/plan/target.hpp"

#include "runtime/plan/plan.hpp"

namespace attnjit::runtime {

Target target_of(std::string_view architecture) {
  if (!architecture.empty()) return {generator::parse_architecture(architecture)};
  if (!emulated_architecture() && !why_no_gpu().empty()) return {};
  const Device& on = device(current_device());
  return {on.architecture, on.name, newest_usable_nvrtc()};
}

}  // namespace attnjit::runtime
