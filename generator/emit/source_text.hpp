// Builds a kernel's source as one text with no includes. It compiles anywhere as it stands, and
// its hash covers exactly the templates that the kernel uses.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace attnjit::generator {

class SourceText {
 public:
  // Appends text that the generator wrote. Diagnostics place it in a file called `name`.
  void write(std::string_view name, std::string_view text);

  // Appends a template, after those that it includes. Each is appended once.
  void include(std::string_view path);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::set<std::string_view> included_;
};

}  // namespace attnjit::generator
