// A kernel's compiled form, from the disk cache or else from NVRTC.
#pragma once

#include <string>

#include "cache/key.hpp"
#include "generator/kernel.hpp"
#include "runtime/nvrtc.hpp"
#include "runtime/nvrtc_search.hpp"

namespace attnjit::runtime {

struct Image {
  Compilation compilation;
  std::string nvrtc_version;
  bool from_cache = false;
  double seconds = 0;  // to compile or to load
};

cache::Key key_of(const generator::Kernel& kernel, Format format);

// A cache that cannot be written costs one warning, and the image is still returned.
Image fetch_image(const generator::Kernel& kernel, Format format, int newest_nvrtc = kNewestNvrtc);

// How many images this process has compiled.
int compile_count();

}  // namespace attnjit::runtime
