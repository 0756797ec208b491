#include "cache/disk_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

#include "cache/files.hpp"

namespace attnjit::cache {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t kLargestEntry = 256 << 20;
constexpr const char* kExtension = ".entry";

fs::path path_variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path default_directory() {
  if (const fs::path base = path_variable("XDG_CACHE_HOME"); base.is_absolute()) {
    return base / "attnjit";
  }
  if (const fs::path home = path_variable("HOME"); home.is_absolute()) {
    return home / ".cache" / "attnjit";
  }
  throw std::runtime_error("none of ATTNJIT_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
}

bool others_can_write(const fs::path& directory) {
  struct stat status {};
  if (::stat(directory.c_str(), &status) != 0) return false;
  const bool foreign = status.st_uid != ::geteuid() && status.st_uid != 0;
  return foreign || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
}

void create_private_directories(const fs::path& directory) {
  fs::path partial;
  for (const fs::path& part : directory) {
    partial /= part;
    if (::mkdir(partial.c_str(), S_IRWXU) == 0) continue;
    const int error = errno;
    if (std::error_code ignored; !fs::is_directory(partial, ignored)) {
      throw std::system_error(error, std::generic_category(), "cannot create " + partial.string());
    }
  }
}

}  // namespace

DiskCache DiskCache::from_environment() {
  if (fs::path chosen = path_variable("ATTNJIT_CACHE_DIR"); !chosen.empty()) {
    return DiskCache(std::move(chosen));
  }
  fs::path directory = default_directory();
  if (others_can_write(directory)) {
    throw std::runtime_error("other users can write to " + directory.string());
  }
  return DiskCache(std::move(directory));
}

fs::path DiskCache::path_of(const Key& key) const { return directory_ / (key.hex() + kExtension); }

std::optional<Key> DiskCache::key_in(const fs::path& path) {
  return path.extension() == kExtension ? Key::from_hex(path.stem().string()) : std::nullopt;
}

std::optional<Entry> DiskCache::load(const Key& key) const {
  const fs::path path = path_of(key);
  // file_size fails for anything but a regular file, so a pipe cannot make the read hang.
  if (std::error_code error; fs::file_size(path, error) > kLargestEntry || error) {
    return std::nullopt;
  }
  try {
    return decode(key, read_file(path));
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

bool DiskCache::is_damaged(const Key& key) const {
  try {
    return !decode(key, read_file(path_of(key), kLargestEntry));
  } catch (const std::system_error& error) {
    return error.code() == std::errc::file_too_large;
  }
}

void DiskCache::renew(const Key& key) const {
  ::utimensat(AT_FDCWD, path_of(key).c_str(), nullptr, 0);
}

void DiskCache::store(const Key& key, const Entry& entry) const {
  create_private_directories(directory_);
  replace_file(path_of(key), encode(key, entry));
}

}  // namespace attnjit::cache
