#include "runtime/cuda/nvrtc_search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "cache/key.hpp"
#include "runtime/support/process.hpp"

namespace attnjit::runtime {
namespace {

namespace fs = std::filesystem;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::vector<fs::path> search_directories(int major) {
  std::vector<fs::path> directories = paths_in("LD_LIBRARY_PATH");
  // NVIDIA's wheels, installed beside the Python package.
  const fs::path wheels = own_directory().parent_path() / "nvidia";
  directories.push_back(wheels / fmt::format("cu{}", major) / "lib");
  directories.push_back(wheels / "cuda_nvrtc" / "lib");
  for (const char* const variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const fs::path toolkit = environment(variable); !toolkit.empty()) {
      directories.push_back(toolkit / "lib64");
      directories.push_back(toolkit / "lib");
    }
  }
#ifdef ATTNJIT_BUILD_NVRTC_DIRECTORY
  directories.emplace_back(ATTNJIT_BUILD_NVRTC_DIRECTORY);
#endif
  directories.emplace_back("/usr/local/cuda/lib64");
  return directories;
}

std::optional<fs::path> find_major(int major) {
  const std::string name = fmt::format("libnvrtc.so.{}", major);
  if (const auto loaded = SharedLibrary::already_loaded(name)) return loaded->path();
  for (const fs::path& directory : search_directories(major)) {
    if (is_file(directory / name)) return directory / name;
  }
  try {
    return SharedLibrary(name).path();  // only the loader can search its own cache
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<fs::path> find_nvrtc(int newest_major) {
  if (const fs::path chosen = environment("ATTNJIT_NVRTC"); !chosen.empty()) {
    return is_file(chosen) ? std::optional(fs::absolute(chosen)) : std::nullopt;
  }
  for (int major = newest_major; major >= kOldestNvrtc; --major) {
    if (auto path = find_major(major)) return path;
  }
  return std::nullopt;
}

std::string nvrtc_missing(int newest_major) {
  if (const std::string chosen = environment("ATTNJIT_NVRTC"); !chosen.empty()) {
    return fmt::format("NVRTC was not found: ATTNJIT_NVRTC names {}, which is not a file", chosen);
  }
  return fmt::format(
      "NVRTC was not found. Install the CUDA {} toolkit or `pip install nvidia-cuda-nvrtc{}`, and "
      "if need be set ATTNJIT_NVRTC to the path of libnvrtc.so.{}",
      newest_major, newest_major == kOldestNvrtc ? "-cu12" : "", newest_major);
}

std::string nvrtc_fingerprint(const fs::path& library) {
  std::string first_page(4096, '\0');
  std::ifstream(library, std::ios::binary)
      .read(first_page.data(), static_cast<std::streamsize>(first_page.size()));
  std::error_code ignored;
  return cache::Key{std::to_string(fs::file_size(library, ignored)), first_page}.hex();
}

}  // namespace attnjit::runtime
