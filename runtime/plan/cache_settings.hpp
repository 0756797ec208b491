// What configure_cache was given, or else the environment says.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "cache/disk_cache.hpp"

namespace attnjit::runtime {

// The directory that is chosen, if one is. Throws std::runtime_error if there is none to use.
cache::DiskCache writable_cache(const std::filesystem::path& chosen = {});

std::vector<cache::DiskCache> read_only_caches();

// These throw std::invalid_argument for a variable that makes no sense.
std::uint64_t cache_size_cap();
bool may_compile();

// Empty unless calls are recorded. Every call asks, so the variable is read only once.
const std::filesystem::path& recorded_manifest();

}  // namespace attnjit::runtime
