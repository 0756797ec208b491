// The compiler.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "generator/spec/variant.hpp"

namespace attnjit::runtime {

enum class Format { cubin, ptx };

// The options that determine the output, target included.
std::vector<std::string> compile_options(const generator::Variant& variant, Format format);

// The source is at fault.
struct CompileError : std::runtime_error {
  CompileError(const std::string& heading, const std::string& compiler_log)
      : std::runtime_error(heading + compiler_log), log_start_(heading.size()) {}

  [[nodiscard]] std::string_view log() const { return what() + log_start_; }

 private:
  std::size_t log_start_;
};

struct Compilation {
  std::string image;
  std::string log;
};

class Nvrtc {
 public:
  // Loads each file once. Throws std::runtime_error.
  static const Nvrtc& at(const std::filesystem::path& library);

  // Threads compile in parallel. Throws std::runtime_error with the compiler's log.
  [[nodiscard]] Compilation compile(const std::string& source, const generator::Variant& variant,
                                    Format format) const;

  [[nodiscard]] std::vector<generator::Architecture> architectures() const;

  // What it compiles for so that the code runs on that architecture, if anything.
  [[nodiscard]] std::optional<generator::Architecture> target_for(
      generator::Architecture architecture) const;

  // Such as "13.0.88".
  [[nodiscard]] const std::string& version() const { return version_; }

 private:
  struct Calls;
  explicit Nvrtc(const std::filesystem::path& library);
  [[nodiscard]] Compilation run(const std::string& source, std::vector<std::string> options,
                                Format format) const;

  std::shared_ptr<const Calls> calls_;
  int major_ = 0;
  int minor_ = 0;
  std::string version_;
};

}  // namespace attnjit::runtime
