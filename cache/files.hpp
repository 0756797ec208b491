// Whole files, read and replaced. These functions throw std::system_error, naming the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace attnjit::cache {

std::string read_file(const std::filesystem::path& path, std::size_t most_bytes = SIZE_MAX);

// Readers see the old file or the new one, never a part, whatever happens to this process.
// The new file keeps the permissions of the old.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

// Whether it is named as the files are that `replace_file` leaves behind when it is killed.
bool is_temporary(const std::filesystem::path& path);

// Where a path's links lead, even if nothing is there yet. Empty for a directory, a device, a pipe
// or an open descriptor such as /dev/stdout, none of which may be replaced.
std::filesystem::path file_behind(std::filesystem::path path);

// Waits for any other holder. The lock ends with the process at the latest, and its file stays.
void with_lock(const std::filesystem::path& path, const std::function<void()>& action);

}  // namespace attnjit::cache
