#pragma once

#include <cuda.h>
#include <fmt/format.h>

#include <stdexcept>
#include <string>

namespace attnjit::emulator {

// Becomes a driver call's result, and the text that cuGetErrorString then gives for it.
class Fault : public std::runtime_error {
 public:
  template <class... Arguments>
  Fault(CUresult code, fmt::format_string<Arguments...> format, Arguments&&... arguments)
      : std::runtime_error(fmt::format(format, std::forward<Arguments>(arguments)...)),
        code_(code) {}

  [[nodiscard]] CUresult code() const { return code_; }

 private:
  CUresult code_;
};

}  // namespace attnjit::emulator
