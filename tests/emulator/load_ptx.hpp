#pragma once

#include <string>

#include "runtime/cuda/driver.hpp"
#include "runtime/cuda/nvrtc.hpp"
#include "runtime/cuda/nvrtc_search.hpp"
#include "tests/support/attention.hpp"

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

// The kernel named "test" in CUDA C++.
inline CUkernel compiled(const std::string& source) {
  const auto& nvrtc = runtime::Nvrtc::at(runtime::find_nvrtc(runtime::kNewestNvrtc).value());
  return load_ptx(nvrtc.compile(source, {architecture()}, runtime::Format::ptx).image, "test");
}

}  // namespace attnjit::testing
