#include "runtime/support/process.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

namespace attnjit::runtime {

std::string environment(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::filesystem::path> paths_in(const char* name) {
  std::vector<std::filesystem::path> paths;
  std::istringstream list(environment(name));
  for (std::string path; std::getline(list, path, ':');) {
    if (!path.empty()) paths.emplace_back(path);
  }
  return paths;
}

void warn(const std::string& message) {
  std::fprintf(stderr, "attnjit: warning: %s\n", message.c_str());
}

std::filesystem::path own_directory() {
  Dl_info info{};
  void* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_directory), &info, &map, RTLD_DL_LINKMAP);
  // The loader gives the executable itself an empty name.
  const char* const name = map != nullptr ? static_cast<link_map*>(map)->l_name : "";
  std::error_code ignored;
  return std::filesystem::canonical(*name != '\0' ? name : "/proc/self/exe", ignored).parent_path();
}

SharedLibrary::SharedLibrary(const std::filesystem::path& name)
    : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw std::runtime_error(dlerror());
}

std::optional<SharedLibrary> SharedLibrary::already_loaded(const std::string& name) {
  SharedLibrary library;
  library.handle_ = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return library.handle_ != nullptr ? std::optional(library) : std::nullopt;
}

std::filesystem::path SharedLibrary::path() const {
  link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, &map);
  return map != nullptr ? map->l_name : "";
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* const address = dlsym(handle_, symbol);
  if (address == nullptr) {
    throw std::runtime_error(fmt::format("{} has no {}", path().string(), symbol));
  }
  return address;
}

}  // namespace attnjit::runtime
