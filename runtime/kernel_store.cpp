#include "runtime/kernel_store.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <stdexcept>

#include "attnjit/cache.hpp"
#include "cache/upkeep.hpp"
#include "runtime/cache_settings.hpp"
#include "runtime/fork_guard.hpp"
#include "runtime/host.hpp"

namespace attnjit::runtime {
namespace {

std::atomic<int> compiles = 0;

// What could compile a kernel, and so which of its entries serve.
struct Compiler {
  // NVRTC 13 dropped the architectures before sm_75.
  Compiler(const generator::Kernel& kernel, int newest_nvrtc, bool is_allowed)
      : newest(kernel.variant.architecture.capability < 75 ? kOldestNvrtc : newest_nvrtc),
        library(is_allowed ? find_nvrtc(newest) : std::nullopt) {}

  // Another compiler's entry is a miss where we can compile a better one, or cannot load it.
  [[nodiscard]] bool accepts(const cache::Entry& entry) const {
    if (!library) return std::atoi(entry.text("nvrtc").c_str()) <= newest;
    if (entry.text("nvrtc_fingerprint") == nvrtc_fingerprint(*library)) return true;
    try {
      return entry.text("nvrtc") == Nvrtc::at(*library).version();
    } catch (const std::runtime_error&) {
      return true;
    }
  }

  int newest;
  std::optional<std::filesystem::path> library;
};

std::vector<cache::DiskCache> cache_roots() {
  std::vector<cache::DiskCache> roots = read_only_caches();
  try {
    roots.insert(roots.begin(), writable_cache());
  } catch (const std::runtime_error&) {
    // A store reports the reason.
  }
  return roots;
}

// A scan of the directory is slow on a network, so only some stores make one.
void keep_within_cap(const cache::DiskCache& cache) {
  constexpr int kStoresPerScan = 32;
  static std::atomic<int> stores = 0;
  static std::atomic_flag warned;
  if (stores++ % kStoresPerScan != 0) return;
  try {
    cache::remove_files(files_beyond(cache, {.bytes = cache_size_cap()}));
  } catch (const std::exception& error) {
    if (!warned.test_and_set()) warn(fmt::format("the cache is not pruned: {}", error.what()));
  }
}

void store(const cache::Key& key, const cache::Entry& entry) {
  static std::atomic_flag warned;
  try {
    const cache::DiskCache cache = writable_cache();
    cache.store(key, entry);
    keep_within_cap(cache);
  } catch (const std::runtime_error& error) {
    if (warned.test_and_set()) return;
    warn(
        fmt::format("kernels will not be kept on disk: {}. Set ATTNJIT_CACHE_DIR to a directory "
                    "that you can write to.",
                    error.what()));
  }
}

std::string why_not_cached(const generator::Kernel& kernel, const cache::Key& key, int newest) {
  std::vector<std::string> places;
  for (const cache::DiskCache& root : cache_roots()) {
    std::string& place = places.emplace_back(root.directory().string());
    if (const std::optional<cache::Entry> entry = root.load(key)) {
      place += fmt::format(" (its copy is from NVRTC {}, and this driver needs NVRTC {} at most)",
                           entry->text("nvrtc"), newest);
    } else if (::access(root.directory().c_str(), X_OK) != 0) {
      place += fmt::format(" ({})", std::generic_category().message(errno));
    }
  }
  if (places.empty()) places.emplace_back("any cache");
  return fmt::format("{} for {} is not in {}, and {}", kernel.entry_point,
                     kernel.variant.architecture, fmt::join(places, " or "),
                     may_compile() ? nvrtc_missing(newest) : "compiling is off");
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
  const ForkGuard no_fork;
  const cache::Key key = key_of(kernel, format);
  const Compiler compiler(kernel, newest_nvrtc, may_compile());
  const auto image_of = [&](cache::Entry& entry, bool from_cache) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return Image{{std::move(entry.payload), entry.text("log")},
                 entry.text("nvrtc"),
                 from_cache,
                 elapsed.count()};
  };

  for (const cache::DiskCache& root : cache_roots()) {
    if (auto entry = root.load(key); entry && compiler.accepts(*entry))
      return image_of(*entry, true);
  }
  if (!compiler.library) throw NotCached(why_not_cached(kernel, key, compiler.newest));
  // These bytes are used as they are: on a network file system, reading back can fail.
  cache::Entry entry = compile(kernel, format, *compiler.library);
  store(key, entry);
  return image_of(entry, false);
}

bool holds_image(const cache::DiskCache& cache, const generator::Kernel& kernel, Format format,
                 int newest_nvrtc) {
  const ForkGuard no_fork;
  const std::optional<cache::Entry> entry = cache.load(key_of(kernel, format));
  return entry && Compiler(kernel, newest_nvrtc, true).accepts(*entry);
}

void add_image(const cache::DiskCache& cache, const generator::Kernel& kernel, Format format,
               int newest_nvrtc) {
  const ForkGuard no_fork;
  const Compiler compiler(kernel, newest_nvrtc, true);
  if (!compiler.library) throw std::runtime_error(nvrtc_missing(compiler.newest));
  cache.store(key_of(kernel, format), compile(kernel, format, *compiler.library));
}

int compile_count() { return compiles; }

}  // namespace attnjit::runtime

// Defined here so that only this library exports its type.
attnjit::NotCached::~NotCached() = default;
