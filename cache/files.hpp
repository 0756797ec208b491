// Whole files, read and replaced. Both functions throw std::system_error, naming the path.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace attnjit::cache {

std::string read_file(const std::filesystem::path& path);

// Readers see the old file or the new one, never a part, whatever happens to this process.
// The new file keeps the permissions of the old.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace attnjit::cache
