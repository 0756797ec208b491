#include "runtime/support/user_file.hpp"

#include <unistd.h>

#include <system_error>

#include "cache/files.hpp"
#include "runtime/support/fork_guard.hpp"

namespace attnjit::runtime {

namespace fs = std::filesystem;

std::string read_user_file(const fs::path& file) {
  constexpr std::size_t kLargest = 16 << 20;
  try {
    return cache::read_file(file, kLargest);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::file_too_large)
      refuse("{}: expected a file of 16 MiB at most", file.string());
    refuse("{}: {}", file.string(), error.code().message());
  }
}

fs::path writable_user_file(const fs::path& path) {
  fs::path file = cache::file_behind(path);
  if (!file.has_filename())
    refuse("expected the name of a file to write, found '{}'", path.string());
  const fs::path folder = fs::absolute(file).parent_path();
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && ::access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) refuse("cannot write {}: {}", path.string(), error.message());
  return file;
}

void take_turn_at(const fs::path& file, const std::function<void()>& action) {
  const ForkGuard no_fork;  // a child would hold the lock for as long as it lives
  cache::with_lock(file.parent_path() / ("." + file.filename().string() + ".lock"), action);
}

void update_user_file(const fs::path& path, const std::function<std::string()>& new_text) {
  const fs::path file = writable_user_file(path);
  take_turn_at(file, [&] { cache::replace_file(file, new_text()); });
}

}  // namespace attnjit::runtime
