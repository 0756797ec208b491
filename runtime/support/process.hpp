// The process's surroundings: its environment and its shared libraries.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace attnjit::runtime {

// Empty if the variable is not set.
std::string environment(const char* name);

// Those that a variable lists, with colons between them.
std::vector<std::filesystem::path> paths_in(const char* name);

// To standard error.
void warn(const std::string& message);

// The directory of the executable or shared library that holds this code.
std::filesystem::path own_directory();

// Never closed: kernels and compiler threads may outlive any owner.
class SharedLibrary {
 public:
  // Throws std::runtime_error with the loader's message.
  explicit SharedLibrary(const std::filesystem::path& name);

  static std::optional<SharedLibrary> already_loaded(const std::string& name);

  [[nodiscard]] std::filesystem::path path() const;

  // Throws std::runtime_error if the symbol is missing.
  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  SharedLibrary() = default;
  [[nodiscard]] void* address_of(const char* symbol) const;

  void* handle_ = nullptr;
};

}  // namespace attnjit::runtime
