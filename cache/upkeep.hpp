// Listing and deleting a cache's files. Other processes may add and delete files meanwhile.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "cache/disk_cache.hpp"

namespace attnjit::cache {

struct OwnFile {
  std::filesystem::path path;
  std::optional<Key> key;  // a temporary file has none
  std::uint64_t bytes = 0;
  std::chrono::sys_time<std::chrono::nanoseconds> written;
};

// The regular files that are named as entries or as their temporaries, the oldest first. A missing
// directory has none. Throws std::system_error.
std::vector<OwnFile> own_files(const DiskCache& cache);

struct Limits {
  std::optional<std::uint64_t> bytes{};
  std::optional<std::chrono::seconds> age{};
  bool whole = false;  // whether damaged entries must go
};

// The temporaries that no writer can still have open, and the oldest entries beyond the limits.
std::vector<OwnFile> files_beyond(const DiskCache& cache, const Limits& limits);

// Returns those that were still there. Throws std::system_error.
std::vector<OwnFile> remove_files(std::vector<OwnFile> files);

}  // namespace attnjit::cache
