// The small files that users write and keep: manifests and tuning results.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {

// Throws std::invalid_argument, naming the file, if it cannot be read or is over 16 MiB.
std::string read_user_file(const std::filesystem::path& file);

// Likewise if `parse` throws that.
template <class Parse>
auto parse_user_file(const std::filesystem::path& file, Parse parse) {
  const std::string text = read_user_file(file);
  try {
    return parse(text);
  } catch (const std::invalid_argument& error) {
    refuse("{}: {}", file.string(), error.what());
  }
}

// The regular file that a path leads to, or would create, through any links. Its directory is
// created. Throws std::invalid_argument for a path that cannot have one.
std::filesystem::path writable_user_file(const std::filesystem::path& path);

// Runs the action while no other process does so for this file, which must be a writable_user_file.
void take_turn_at(const std::filesystem::path& file, const std::function<void()>& action);

// Replaces the file by what `new_text` returns. That may read it: processes take turns.
void update_user_file(const std::filesystem::path& path,
                      const std::function<std::string()>& new_text);

}  // namespace attnjit::runtime
