// A kernel's compiled form, from the disk cache or else from NVRTC.
#pragma once

#include <string>

#include "cache/disk_cache.hpp"
#include "generator/select/generate.hpp"
#include "runtime/cuda/nvrtc.hpp"
#include "runtime/cuda/nvrtc_search.hpp"

namespace attnjit::runtime {

struct Image {
  Compilation compilation;
  std::string nvrtc_version;
  bool from_cache = false;
  double seconds = 0;  // to compile or to load
};

cache::Key key_of(const generator::Kernel& kernel, Format format);

// On disk, each major version of NVRTC has its own entry for that key. A driver cannot load a newer
// one's, so machines that share a cache must not replace each other's.
cache::Key entry_key(const cache::Key& image, int nvrtc_major);

// Looks in the writable cache, and then in the read-only ones. A cache that cannot be written
// costs one warning, and the image is still returned. Throws NotCached if it may not compile.
Image fetch_image(const generator::Kernel& kernel, Format format, int newest_nvrtc = kNewestNvrtc);

// For warming: these go by one cache alone and by no setting, and a failure to store throws.
std::optional<cache::Key> find_image(const cache::DiskCache& cache, const generator::Kernel& kernel,
                                     Format format, int newest_nvrtc);
void add_image(const cache::DiskCache& cache, const generator::Kernel& kernel, Format format,
               int newest_nvrtc);

// How many images this process has compiled.
int compile_count();

}  // namespace attnjit::runtime
