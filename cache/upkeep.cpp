#include "cache/upkeep.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "cache/files.hpp"

namespace attnjit::cache {

namespace fs = std::filesystem;

std::vector<OwnFile> own_files(const DiskCache& cache) {
  std::vector<OwnFile> files;
  if (!fs::exists(cache.directory())) return files;
  for (const fs::path& path : fs::directory_iterator(cache.directory())) {
    const std::optional<Key> key = DiskCache::key_in(path);
    struct stat status {};
    if (!(key || is_temporary(path)) || ::lstat(path.c_str(), &status) != 0 ||
        !S_ISREG(status.st_mode)) {
      continue;
    }
    const std::chrono::sys_seconds second{std::chrono::seconds(status.st_mtim.tv_sec)};
    files.push_back({path, key, static_cast<std::uint64_t>(status.st_size),
                     second + std::chrono::nanoseconds(status.st_mtim.tv_nsec)});
  }
  std::sort(files.begin(), files.end(),
            [](const OwnFile& a, const OwnFile& b) { return a.written < b.written; });
  return files;
}

std::vector<OwnFile> files_beyond(const DiskCache& cache, const Limits& limits) {
  constexpr std::chrono::hours kLongestWrite(1);
  const auto now = std::chrono::system_clock::now();
  std::vector<OwnFile> files = own_files(cache);
  std::reverse(files.begin(), files.end());
  std::vector<OwnFile> beyond;
  std::uint64_t newer_bytes = 0;
  for (const OwnFile& file : files) {
    const auto age = std::chrono::floor<std::chrono::seconds>(now - file.written);
    bool goes = file.key ? limits.whole && cache.is_damaged(*file.key) : age >= kLongestWrite;
    if (file.key && !goes) {
      newer_bytes += file.bytes;
      goes = (limits.bytes && newer_bytes > *limits.bytes) || (limits.age && age >= *limits.age);
    }
    if (goes) beyond.push_back(file);
  }
  return beyond;
}

std::vector<OwnFile> remove_files(std::vector<OwnFile> files) {
  std::erase_if(files, [](const OwnFile& file) { return !fs::remove(file.path); });
  return files;
}

}  // namespace attnjit::cache
