// The text that instantiates a template: a struct of constants, and the kernel's entry point.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "generator/kernel.hpp"

namespace attnjit::generator {

class Config {
 public:
  template <class Value>
  void define(std::string_view name, Value value) {
    constants_ += fmt::format("  static constexpr auto {} = {};\n", name, value);
  }

  void define(std::string_view name, DType type) {
    define(name, fmt::format("attnjit::kernel::Element::{}", name_of(type)));
  }

  // `function` and `arguments` are named from within attnjit::kernel.
  [[nodiscard]] std::string instantiate(const Kernel& kernel, std::string_view function,
                                        std::string_view arguments) const {
    return fmt::format(R"cuda(struct Config {{
{}}};

extern "C" __global__ void __launch_bounds__({}{})
{}(const __grid_constant__ attnjit::kernel::{} args) {{
  attnjit::kernel::{}<Config>(args);
}}
)cuda",
                       constants_, kernel.threads, is_helper(kernel.variant.pass) ? "" : ", 1",
                       kernel.entry_point, arguments, function);
  }

 private:
  std::string constants_;
};

}  // namespace attnjit::generator
