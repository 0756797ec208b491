// The text that instantiates a template: a struct of constants, and the kernel's entry point.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "generator/emit/source_text.hpp"
#include "generator/spec/kernel.hpp"

namespace attnjit::generator {

class Config {
 public:
  Config() = default;

  // With the constants that the templates which all families share need.
  Config(const Variant& variant, const Schedule& schedule, bool stages_bias,
         bool may_split = false);

  template <class Value>
  void define(std::string_view name, Value value) {
    constants_ += fmt::format("  static constexpr auto {} = {};\n", name, value);
  }

  void define(std::string_view name, DType type) {
    define(name, fmt::format("attnjit::kernel::Element::{}", name_of(type)));
  }

  void alias(std::string_view name, std::string_view type) {
    constants_ += fmt::format("  using {} = {};\n", name, type);
  }

  // A constant for each feature that has one.
  void define_features(const Variant& variant);

  // Ends the source with the entry point. `function` and `arguments` are named from within
  // attnjit::kernel.
  void instantiate(SourceText& source, const Kernel& kernel, std::string_view function,
                   std::string_view arguments) const;

 private:
  std::string constants_;
};

}  // namespace attnjit::generator
