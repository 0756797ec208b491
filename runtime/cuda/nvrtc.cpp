#include "runtime/cuda/nvrtc.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "runtime/cuda/nvrtc_search.hpp"
#include "runtime/support/once_map.hpp"
#include "runtime/support/parallel.hpp"
#include "runtime/support/process.hpp"

#define ATTNJIT_NVRTC_CALLS(X) \
  X(nvrtcVersion)              \
  X(nvrtcGetErrorString)       \
  X(nvrtcGetNumSupportedArchs) \
  X(nvrtcGetSupportedArchs)    \
  X(nvrtcCreateProgram)        \
  X(nvrtcDestroyProgram)       \
  X(nvrtcCompileProgram)       \
  X(nvrtcGetProgramLogSize)    \
  X(nvrtcGetProgramLog)        \
  X(nvrtcGetCUBINSize)         \
  X(nvrtcGetCUBIN)             \
  X(nvrtcGetPTXSize)           \
  X(nvrtcGetPTX)

namespace attnjit::runtime {

struct Nvrtc::Calls {
#define ATTNJIT_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(*-macro-parentheses)
  ATTNJIT_NVRTC_CALLS(ATTNJIT_MEMBER)
#undef ATTNJIT_MEMBER

  explicit Calls(const SharedLibrary& library) {
#define ATTNJIT_BIND(name) library.bind(name, #name);
    ATTNJIT_NVRTC_CALLS(ATTNJIT_BIND)
#undef ATTNJIT_BIND
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) {
      throw std::runtime_error(fmt::format("NVRTC failed: {}", nvrtcGetErrorString(result)));
    }
  }
};

namespace {

// The first compile opens this library by its bare name, and not every build of NVRTC then looks
// in its own directory.
void load_builtins(const std::filesystem::path& library, int major, int minor) {
  const auto builtins = std::filesystem::canonical(library).parent_path() /
                        fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  if (std::filesystem::exists(builtins)) static_cast<void>(SharedLibrary(builtins));
}

std::string without_terminator(std::string text) {
  while (text.ends_with('\0')) text.pop_back();
  return text;
}

}  // namespace

std::vector<std::string> compile_options(const generator::Variant& variant, Format format) {
  const std::string name = generator::name_of(variant.architecture);
  const bool is_cubin = format == Format::cubin;
  // Without -default-device, NVRTC takes a generic lambda for a host function. The emulator names
  // the source line of a fault from the line information.
  std::vector<std::string> options{
      is_cubin ? "-arch=" + name : "-arch=compute" + name.substr(name.find('_')), "-std=c++20",
      "-default-device", is_cubin ? "--ptxas-options=-v" : "-lineinfo"};
  // Every kernel must round a user's function alike, and each would fuse other products and sums.
  if (variant.functions) options.emplace_back("-fmad=false");
  return options;
}

const Nvrtc& Nvrtc::at(const std::filesystem::path& library) {
  static OnceMap<std::filesystem::path, Nvrtc> loaded;
  return loaded.get(library, [&] { return Nvrtc(library); });
}

Nvrtc::Nvrtc(const std::filesystem::path& library) {
  try {
    calls_ = std::make_shared<Calls>(SharedLibrary(library));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("cannot load NVRTC: {}", error.what()));
  }
  calls_->check(calls_->nvrtcVersion(&major_, &minor_));
  if (major_ < kOldestNvrtc) {
    throw std::runtime_error(fmt::format("{} is NVRTC {}.{}; attnjit needs {}.0 or later",
                                         library.string(), major_, minor_, kOldestNvrtc));
  }
  load_builtins(library, major_, minor_);

  // nvrtcVersion omits the patch number, but the comment that opens any PTX has it: ", V13.0.88".
  version_ = fmt::format("{}.{}", major_, minor_);
  const std::string ptx = run("", {}, Format::ptx).image;
  if (const auto at = ptx.find(", V" + version_); at != std::string::npos) {
    version_ = ptx.substr(at + 3, ptx.find('\n', at) - at - 3);
  }
}

std::vector<generator::Architecture> Nvrtc::architectures() const {
  int count = 0;
  calls_->check(calls_->nvrtcGetNumSupportedArchs(&count));
  std::vector<int> capabilities(count);
  calls_->check(calls_->nvrtcGetSupportedArchs(capabilities.data()));
  std::vector<generator::Architecture> known;
  known.reserve(capabilities.size());
  for (const int capability : capabilities) known.push_back({capability});
  return known;
}

// A cubin runs on every later minor version. Those in between may be of embedded GPUs, whose cubins
// do not, and neither do those for sm_90a.
std::optional<generator::Architecture> Nvrtc::target_for(
    generator::Architecture architecture) const {
  const std::vector<generator::Architecture> known = architectures();
  const auto knows = [&](generator::Architecture wanted) {
    return std::find(known.begin(), known.end(), wanted) != known.end();
  };
  if (knows(architecture)) return architecture;
  const generator::Architecture first{architecture.capability / 10 * 10};
  return knows(first) && first != generator::kHopper ? std::optional(first) : std::nullopt;
}

Compilation Nvrtc::compile(const std::string& source, const generator::Variant& variant,
                           Format format) const {
  const std::optional<generator::Architecture> target = target_for(variant.architecture);
  if (!target) {
    throw std::runtime_error(fmt::format("NVRTC {} cannot compile for {}; it knows {}", version_,
                                         variant.architecture, fmt::join(architectures(), ", ")));
  }
  generator::Variant compiled = variant;
  compiled.architecture = *target;
  const std::vector<std::string> options = compile_options(compiled, format);
  if (!variant.functions) return run(source, options, format);

  // NVRTC takes up to 4 KiB of stack for each level of nesting, and the longest function has room
  // for 65536. Only the pages that it touches cost memory.
  constexpr std::size_t kStackBytes = std::size_t{256} << 20;
  Compilation compilation;
  run_with_stack(kStackBytes, [&] { compilation = run(source, options, format); });
  return compilation;
}

Compilation Nvrtc::run(const std::string& source, std::vector<std::string> options,
                       Format format) const {
  // NVRTC's own cache starts the driver, and a hit in it loses ptxas's log.
  if (std::pair(major_, minor_) >= std::pair(12, 9)) options.emplace_back("--no-cache");
  // This skips declarations that kernels do not use, and changes only the time taken.
  if (std::pair(major_, minor_) >= std::pair(12, 4)) options.emplace_back("--minimal");
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());

  const Calls& calls = *calls_;
  nvrtcProgram program = nullptr;
  calls.check(calls.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(calls.nvrtcDestroyProgram)> owner(
      &program, calls.nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    std::size_t size = 0;
    calls.check(get_size(program, &size));
    std::string bytes(size, '\0');
    calls.check(get(program, bytes.data()));
    return bytes;
  };

  const nvrtcResult result =
      calls.nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  std::string log =
      without_terminator(fetch(calls.nvrtcGetProgramLogSize, calls.nvrtcGetProgramLog));
  if (result != NVRTC_SUCCESS) {
    const std::string heading = fmt::format("NVRTC {}.{} failed ({}):\n", major_, minor_,
                                            calls.nvrtcGetErrorString(result));
    if (result == NVRTC_ERROR_COMPILATION) throw CompileError(heading, log);
    throw std::runtime_error(heading + log);
  }
  return {format == Format::cubin
              ? fetch(calls.nvrtcGetCUBINSize, calls.nvrtcGetCUBIN)
              : without_terminator(fetch(calls.nvrtcGetPTXSize, calls.nvrtcGetPTX)),
          std::move(log)};
}

}  // namespace attnjit::runtime
