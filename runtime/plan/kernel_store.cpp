#include "runtime/plan/kernel_store.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <stdexcept>

#include "attnjit/cache.hpp"
#include "cache/upkeep.hpp"
#include "runtime/cuda/compile_log.hpp"
#include "runtime/plan/cache_settings.hpp"
#include "runtime/support/fork_guard.hpp"
#include "runtime/support/process.hpp"

namespace attnjit::runtime {
namespace {

std::atomic<int> compiles = 0;

using StoredEntry = std::pair<cache::Key, cache::Entry>;

enum class Purpose { serving, warming };

int major_of(const std::string& version) { return std::min(std::stoi(version), kNewestNvrtc); }

// What could compile a kernel, and so which of its entries serve.
struct Compiler {
  Compiler(const generator::Kernel& kernel, int newest_nvrtc, Purpose own_purpose)
      : architecture(kernel.variant.architecture),
        purpose(own_purpose),
        newest(newest_nvrtc_for(architecture, newest_nvrtc)),
        library(purpose == Purpose::warming || may_compile() ? find_nvrtc(newest) : std::nullopt) {}

  [[nodiscard]] std::optional<StoredEntry> find(const cache::DiskCache& root,
                                                const cache::Key& image) const {
    for (int major = newest; major >= kOldestNvrtc; --major) {
      const cache::Key key = entry_key(image, major);
      if (auto entry = root.load(key); entry && accepts(*entry, major))
        return StoredEntry{key, std::move(*entry)};
    }
    return std::nullopt;
  }

  // An older compiler's entry is a miss, but only where we can compile one that the driver loads.
  // Whoever warms with an earlier major version wants entries for the drivers that need it.
  [[nodiscard]] bool accepts(const cache::Entry& entry, int major) const {
    if (!library || entry.text("nvrtc_fingerprint") == nvrtc_fingerprint(*library)) return true;
    try {
      const Nvrtc& own = Nvrtc::at(*library);
      const int own_major = major_of(own.version());
      if (!own.target_for(architecture)) return true;
      if (purpose == Purpose::serving && own_major > newest) return true;
      if (purpose == Purpose::warming && own_major < major) return false;
      return ::strverscmp(entry.text("nvrtc").c_str(), own.version().c_str()) >= 0;
    } catch (const std::runtime_error&) {
      return true;
    }
  }

  generator::Architecture architecture;
  Purpose purpose;
  int newest;
  std::optional<std::filesystem::path> library;
};

// Adds to `faults` why the writable one is not among them.
std::vector<cache::DiskCache> cache_roots(std::vector<std::string>& faults) {
  std::vector<cache::DiskCache> roots = read_only_caches();
  try {
    roots.insert(roots.begin(), writable_cache());
  } catch (const std::runtime_error& error) {
    faults.push_back(fmt::format("the default cache ({})", error.what()));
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

// Why a root does not serve an image, unless it simply lacks it.
std::string remark_on(const cache::DiskCache& root, const cache::Key& image, int newest) {
  if (::access(root.directory().c_str(), X_OK) != 0)
    return fmt::format(" ({})", std::generic_category().message(errno));
  for (int major = kOldestNvrtc; major <= kNewestNvrtc; ++major) {
    if (::access(root.path_of(entry_key(image, major)).c_str(), F_OK) != 0) continue;
    return major > newest ? fmt::format(" (its copy is from NVRTC {})", major)
                          : " (its copy is damaged or unreadable)";
  }
  return "";
}

std::string why_not_cached(const generator::Kernel& kernel, const cache::Key& image, int newest) {
  std::vector<std::string> places;
  for (const cache::DiskCache& root : cache_roots(places))
    places.push_back(root.directory().string() + remark_on(root, image, newest));
  std::string text = fmt::format("{} for {} is not in {}, and {}", kernel.entry_point,
                                 kernel.variant.architecture, fmt::join(places, " or "),
                                 may_compile() ? nvrtc_missing(newest) : "compiling is off");
  if (newest < kNewestNvrtc)
    text += fmt::format(". This machine needs it warmed with NVRTC {} (see ATTNJIT_NVRTC)", newest);
  if (kernel.schedule_source == "tuning")
    text += ". Its schedule is from the tuning file, which warming needs too (see ATTNJIT_TUNING)";
  return text;
}

cache::Key key_for(const cache::Key& image, const cache::Entry& entry) {
  return entry_key(image, major_of(entry.text("nvrtc")));
}

cache::Entry compile(const generator::Kernel& kernel, Format format,
                     const std::filesystem::path& library) {
  const Nvrtc& nvrtc = Nvrtc::at(library);
  Compilation compilation;
  try {
    compilation = nvrtc.compile(kernel.source, kernel.variant, format);
  } catch (const CompileError& error) {
    if (!kernel.variant.functions) throw;
    throw std::invalid_argument(function_errors(error.log()));
  }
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
  const auto options = compile_options(kernel.variant, format);
  return {"kernel 1", kernel.source, fmt::format("{}", fmt::join(options, "\n"))};
}

cache::Key entry_key(const cache::Key& image, int nvrtc_major) {
  return {image.bytes(), std::to_string(nvrtc_major)};
}

Image fetch_image(const generator::Kernel& kernel, Format format, int newest_nvrtc) {
  const auto start = std::chrono::steady_clock::now();
  const ForkGuard no_fork;
  const cache::Key key = key_of(kernel, format);
  const Compiler compiler(kernel, newest_nvrtc, Purpose::serving);
  const auto image_of = [&](cache::Entry& entry, bool from_cache) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return Image{{std::move(entry.payload), entry.text("log")},
                 entry.text("nvrtc"),
                 from_cache,
                 elapsed.count()};
  };

  std::vector<std::string> unused;  // a store or a miss reports them
  for (const cache::DiskCache& root : cache_roots(unused)) {
    if (auto stored = compiler.find(root, key)) return image_of(stored->second, true);
  }
  if (!compiler.library) throw NotCached(why_not_cached(kernel, key, compiler.newest));
  // These bytes are used as they are: on a network file system, reading back can fail.
  cache::Entry entry = compile(kernel, format, *compiler.library);
  store(key_for(key, entry), entry);
  return image_of(entry, false);
}

std::optional<cache::Key> find_image(const cache::DiskCache& cache, const generator::Kernel& kernel,
                                     Format format, int newest_nvrtc) {
  const ForkGuard no_fork;
  const auto stored =
      Compiler(kernel, newest_nvrtc, Purpose::warming).find(cache, key_of(kernel, format));
  return stored ? std::optional(stored->first) : std::nullopt;
}

void add_image(const cache::DiskCache& cache, const generator::Kernel& kernel, Format format,
               int newest_nvrtc) {
  const ForkGuard no_fork;
  const Compiler compiler(kernel, newest_nvrtc, Purpose::warming);
  if (!compiler.library) throw std::runtime_error(nvrtc_missing(compiler.newest));
  const cache::Entry entry = compile(kernel, format, *compiler.library);
  cache.store(key_for(key_of(kernel, format), entry), entry);
}

int compile_count() { return compiles; }

}  // namespace attnjit::runtime

// Defined here so that only this library exports its type.
attnjit::NotCached::~NotCached() = default;
