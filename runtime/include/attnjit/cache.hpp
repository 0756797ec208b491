// Filling, serving from and tidying the cache of compiled kernels. docs/deployment.md has the
// rules. An empty directory stands for the one that calls write to.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "attnjit/export.hpp"

namespace attnjit {

/// What is left out goes by the environment variable beside it.
struct CacheSettings {
  std::filesystem::path directory{};                              ///< ATTNJIT_CACHE_DIR
  std::optional<std::vector<std::filesystem::path>> read_only{};  ///< ATTNJIT_CACHE_READ_ONLY
  std::optional<std::uint64_t> max_bytes{};                       ///< ATTNJIT_CACHE_MAX_SIZE
  std::optional<bool> compile{};                                  ///< ATTNJIT_COMPILE
  std::filesystem::path record{};                                 ///< ATTNJIT_RECORD
};

/// Replaces all earlier settings, for the whole process. Kernels that are loaded stay so.
ATTNJIT_EXPORT void configure_cache(const CacheSettings& settings);

/// A call needs a kernel that no cache holds, and compiling is off or there is no NVRTC.
/// Except from `explain`, the message says what to add to the manifest.
struct ATTNJIT_EXPORT NotCached : std::runtime_error {
  using std::runtime_error::runtime_error;
  ~NotCached() override;
};

struct WarmOptions {
  std::vector<std::string> architectures{};  ///< By default this machine's, or else sm_90a.
  std::filesystem::path directory{};
  bool backward = false;  ///< Also warms the backward of every call that has one.
  bool dry_run = false;   ///< Only counts the kernels.
  int jobs = 0;           ///< Compiles at a time; by default one for each core.

  /// Gets a line for each step, on the calling thread. It may throw, to stop the run.
  std::function<void(std::string_view)> progress{};

  bool jvp = false;              ///< As `backward`, for the JVP.
  bool double_backward = false;  ///< Likewise. It includes the other two.
};

struct Warming {
  std::filesystem::path directory;
  std::int64_t kernels = 0;  ///< That the manifest needs.
  std::int64_t missing = 0;  ///< Of those, how many were compiled, or in a dry run would be.
};

/// Compiles every kernel that a manifest's calls can need, and the directory lacks. It needs no
/// GPU. Another cache's directory can stand for the manifest.
ATTNJIT_EXPORT Warming warm(const std::filesystem::path& manifest, const WarmOptions& options = {});

struct CachedKernel {
  std::string file;  ///< Its name in the directory.
  std::uint64_t bytes = 0;
  std::chrono::sys_seconds written;
  bool damaged = false;  ///< If so, the fields below are empty.
  std::string architecture{};
  std::string pass{};
  std::string call{};  ///< In JSON, as a manifest would have it. Empty for most helpers.
  std::string family{};
  std::string schedule{};
  std::string format{};  ///< "cubin", or "ptx" for the emulator.
  std::string nvrtc{};
};

/// Reads and verifies every entry. The oldest comes first.
ATTNJIT_EXPORT std::vector<CachedKernel> list_cache(const std::filesystem::path& directory = {});

/// With none of the three criteria, the size cap applies.
struct PruneOptions {
  std::filesystem::path directory{};
  std::optional<std::uint64_t> max_bytes{};  ///< The oldest entries go first.
  std::optional<std::chrono::seconds> max_age{};
  bool damaged = false;
};

struct Removal {
  std::int64_t files = 0;
  std::uint64_t bytes = 0;
};

/// These delete only files with attnjit's own names, and are safe while other processes use the
/// cache.
ATTNJIT_EXPORT Removal prune_cache(const PruneOptions& options = {});
ATTNJIT_EXPORT Removal clear_cache(const std::filesystem::path& directory = {});

}  // namespace attnjit
