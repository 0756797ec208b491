// Entries by key, one file each in one directory. There are no locks: writers replace whole files,
// and anything wrong with a file is a miss.
#pragma once

#include <filesystem>
#include <optional>

#include "cache/entry.hpp"
#include "cache/key.hpp"

namespace attnjit::cache {

class DiskCache {
 public:
  explicit DiskCache(std::filesystem::path directory) : directory_(std::move(directory)) {}

  // ATTNJIT_CACHE_DIR, else attnjit under XDG_CACHE_HOME or ~/.cache. Entries are code, so a
  // default directory that others can write to is refused. Throws std::runtime_error with the
  // reason when there is none to use.
  static DiskCache from_environment();

  [[nodiscard]] const std::filesystem::path& directory() const { return directory_; }
  [[nodiscard]] std::filesystem::path path_of(const Key& key) const;
  static std::optional<Key> key_in(const std::filesystem::path& path);

  [[nodiscard]] std::optional<Entry> load(const Key& key) const;

  // Unlike a failed load, this is never a passing fault: the file was read, and is no whole entry.
  [[nodiscard]] bool is_damaged(const Key& key) const;

  // Makes an entry count as just written, where its file may be changed.
  void renew(const Key& key) const;

  // Creates the directory if need be. Throws std::system_error.
  void store(const Key& key, const Entry& entry) const;

 private:
  std::filesystem::path directory_;
};

}  // namespace attnjit::cache
