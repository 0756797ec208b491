// Why something declines. Asking only whether it does allocates nothing, so every call can.
#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>
#include <vector>

namespace attnjit::generator {

class Reasons {
 public:
  Reasons() = default;
  explicit Reasons(std::vector<std::string>& texts) : texts_(&texts) {}

  // The text continues a sentence whose subject is what declines.
  template <class... Arguments>
  void add_if(bool declines, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    any_ = any_ || declines;
    if (declines && texts_ != nullptr)
      texts_->push_back(fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  [[nodiscard]] bool any() const { return any_; }

  // Whether further reasons would change nothing.
  [[nodiscard]] bool is_settled() const { return any_ && texts_ == nullptr; }

 private:
  std::vector<std::string>* texts_ = nullptr;
  bool any_ = false;
};

}  // namespace attnjit::generator
