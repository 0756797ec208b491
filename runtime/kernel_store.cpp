#include "runtime/kernel_store.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <atomic>
#include <chrono>
#include <stdexcept>

#include "cache/disk_cache.hpp"
#include "runtime/host.hpp"

namespace attnjit::runtime {
namespace {

using NvrtcPath = std::optional<std::filesystem::path>;

std::atomic<int> compiles = 0;

std::string text_field(const cache::Entry& entry, const char* name) {
  const auto field = entry.header.find(name);
  return field != entry.header.end() && field->is_string() ? field->get<std::string>() : "";
}

// Another compiler's entry is a miss, but only where we can compile a better one.
bool is_current(const cache::Entry& entry, const NvrtcPath& nvrtc) {
  if (!nvrtc || text_field(entry, "nvrtc_fingerprint") == nvrtc_fingerprint(*nvrtc)) return true;
  try {
    return text_field(entry, "nvrtc") == Nvrtc::at(*nvrtc).version();
  } catch (const std::runtime_error&) {
    return true;
  }
}

std::optional<cache::Entry> load(const cache::Key& key) {
  try {
    return cache::DiskCache::from_environment().load(key);
  } catch (const std::runtime_error&) {
    return std::nullopt;  // the store that follows reports the reason
  }
}

void store(const cache::Key& key, const cache::Entry& entry) {
  static std::atomic_flag warned;
  try {
    cache::DiskCache::from_environment().store(key, entry);
  } catch (const std::runtime_error& error) {
    if (warned.test_and_set()) return;
    warn(
        fmt::format("kernels will not be kept on disk: {}. Set ATTNJIT_CACHE_DIR to a directory "
                    "that you can write to.",
                    error.what()));
  }
}

cache::Entry compile(const generator::Kernel& kernel, Format format,
                     const std::filesystem::path& library) {
  const Nvrtc& nvrtc = Nvrtc::at(library);
  Compilation compilation = nvrtc.compile(kernel.source, kernel.variant.architecture, format);
  ++compiles;
  return {{{"variant", kernel.variant},
           {"family", kernel.family},
           {"schedule", kernel.schedule_text()},
           {"format", format == Format::cubin ? "cubin" : "ptx"},
           {"nvrtc", nvrtc.version()},
           {"nvrtc_fingerprint", nvrtc_fingerprint(library)},
           {"log", compilation.log}},
          std::move(compilation.image)};
}

}  // namespace

cache::Key key_of(const generator::Kernel& kernel, Format format) {
  const auto options = compile_options(kernel.variant.architecture, format);
  return {"kernel 1", kernel.source, fmt::format("{}", fmt::join(options, "\n"))};
}

Image fetch_image(const generator::Kernel& kernel, Format format, int newest_nvrtc) {
  const auto start = std::chrono::steady_clock::now();
  const cache::Key key = key_of(kernel, format);
  // NVRTC 13 dropped the architectures before sm_75.
  if (kernel.variant.architecture.capability < 75) newest_nvrtc = kOldestNvrtc;
  const NvrtcPath nvrtc = find_nvrtc(newest_nvrtc);

  std::optional<cache::Entry> entry = load(key);
  const bool hit = entry && is_current(*entry, nvrtc);
  if (!hit) {
    if (!nvrtc) throw std::runtime_error(nvrtc_missing(newest_nvrtc));
    // These bytes are used as they are: on a network file system, reading back can fail.
    entry = compile(kernel, format, *nvrtc);
    store(key, *entry);
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {{std::move(entry->payload), text_field(*entry, "log")},
          text_field(*entry, "nvrtc"),
          hit,
          elapsed.count()};
}

int compile_count() { return compiles; }

}  // namespace attnjit::runtime
