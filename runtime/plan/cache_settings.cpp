#include "runtime/plan/cache_settings.hpp"

#include <atomic>
#include <variant>

#include "attnjit/cache.hpp"
#include "generator/text/spelling.hpp"
#include "runtime/support/once_map.hpp"
#include "runtime/support/process.hpp"
#include "runtime/support/quantity.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

namespace fs = std::filesystem;

// Never freed, since a call on another thread may still be reading it.
struct Configuration {
  CacheSettings settings;
  const Configuration* replaced = nullptr;
};

std::atomic<const Configuration*> newest_configuration = nullptr;

template <class Value>
Value configured(Value CacheSettings::*setting) {
  const Configuration* const configuration = newest_configuration;
  return configuration != nullptr ? configuration->settings.*setting : Value();
}

// The process may change its directory later.
fs::path anchored(const fs::path& path) { return path.empty() ? path : fs::absolute(path); }

}  // namespace

cache::DiskCache writable_cache(const fs::path& chosen) {
  const fs::path directory = chosen.empty() ? configured(&CacheSettings::directory) : chosen;
  return directory.empty() ? cache::DiskCache::from_environment() : cache::DiskCache(directory);
}

std::vector<cache::DiskCache> read_only_caches() {
  const std::vector<fs::path> roots =
      configured(&CacheSettings::read_only).value_or(paths_in("ATTNJIT_CACHE_READ_ONLY"));
  return {roots.begin(), roots.end()};
}

std::uint64_t cache_size_cap() {
  constexpr const char* kVariable = "ATTNJIT_CACHE_MAX_SIZE";
  if (const auto bytes = configured(&CacheSettings::max_bytes)) return *bytes;
  const std::string text = environment(kVariable);
  if (text.empty()) return std::uint64_t{1} << 30;
  return generator::lower_case(text) == "off" ? UINT64_MAX : parse_size(kVariable, text);
}

bool may_compile() {
  if (const auto compile = configured(&CacheSettings::compile)) return *compile;
  const std::string text = generator::lower_case(environment("ATTNJIT_COMPILE"));
  if (text.empty() || text == "on" || text == "1" || text == "true" || text == "yes") return true;
  if (text == "off" || text == "0" || text == "false" || text == "no") return false;
  refuse("ATTNJIT_COMPILE: expected on or off, found '{:.80}'", text);
}

const fs::path& recorded_manifest() {
  const Configuration* const configuration = newest_configuration;
  if (configuration != nullptr && !configuration->settings.record.empty())
    return configuration->settings.record;
  static OnceMap<std::monostate, fs::path> variable;
  return variable.get({}, [] { return anchored(environment("ATTNJIT_RECORD")); });
}

}  // namespace attnjit::runtime

namespace attnjit {

void configure_cache(const CacheSettings& settings) {
  using namespace runtime;
  CacheSettings kept = settings;
  kept.directory = anchored(kept.directory);
  kept.record = anchored(kept.record);
  if (kept.read_only) {
    for (fs::path& root : *kept.read_only) {
      if (root.empty()) refuse("read_only: expected directories, found an empty name");
      root = anchored(root);
    }
  }
  auto* const configuration = new Configuration{std::move(kept)};
  configuration->replaced = newest_configuration.exchange(configuration);
}

}  // namespace attnjit
