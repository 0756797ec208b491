#pragma once

#include <string>

#include "runtime/cuda/driver.hpp"

namespace attnjit::testing {

inline CUkernel load_ptx(const std::string& ptx, const std::string& name) {
  using runtime::driver;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  driver().check(
      driver().library_load_data(&library, ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
      "load");
  driver().check(driver().library_get_kernel(&kernel, library, name.c_str()), "load");
  return kernel;
}

}  // namespace attnjit::testing
