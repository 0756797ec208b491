#include "runtime/cuda/driver.hpp"

#include <fmt/format.h>

#include <stdexcept>
#include <variant>

#include "generator/text/spelling.hpp"
#include "runtime/support/once_map.hpp"
#include "runtime/support/process.hpp"

namespace attnjit::runtime {
namespace {

Driver open_driver(const SharedLibrary& library) {
  Driver driver;
  try {
    library.bind(driver.get_proc_address, "cuGetProcAddress_v2");
  } catch (const std::runtime_error&) {
    throw std::runtime_error("the NVIDIA driver is too old; attnjit needs 525 or later");
  }
#define ATTNJIT_BIND(member, symbol, version) driver.bind(driver.member, #symbol, version);
  ATTNJIT_DRIVER_CALLS(ATTNJIT_BIND)
#undef ATTNJIT_BIND
  driver.check(driver.init(0), "start the driver");
  driver.check(driver.driver_get_version(&driver.version), "read the driver's version");
  if (constexpr int kGreenStreams = 12050; driver.version >= kGreenStreams) {
    library.bind(driver.stream_get_contexts, "cuStreamGetCtx_v2");
    driver.bind(driver.context_from_green, "cuCtxFromGreenCtx", 12040);
  }
  return driver;
}

const Driver& gpu_driver() {
  static OnceMap<std::monostate, Driver> opened;
  return opened.get({}, [] { return open_driver(SharedLibrary("libcuda.so.1")); });
}

Driver open_emulator(generator::Architecture architecture) {
  const SharedLibrary library(emulator_path());
  void (*set_capability)(int) = nullptr;
  library.bind(set_capability, "attnjit_emulator_set_capability");
  set_capability(architecture.capability);
  Driver driver = open_driver(library);
  driver.emulated = true;
  return driver;
}

Driver choose_driver() {
  if (const auto architecture = emulated_architecture()) return open_emulator(*architecture);
  if (const std::string reason = why_no_gpu(); !reason.empty()) {
    throw std::runtime_error(
        fmt::format("no GPU is available ({}). Install an NVIDIA driver, or set "
                    "ATTNJIT_EMULATE=sm_90a to run kernels on the CPU",
                    reason));
  }
  return gpu_driver();
}

}  // namespace

void Driver::fail(CUresult result, const char* action) const {
  const char* message = nullptr;
  get_error_string(result, &message);
  throw std::runtime_error(fmt::format("cannot {}: {} (CUDA error {})", action,
                                       message != nullptr ? message : "unknown error",
                                       static_cast<int>(result)));
}

void* Driver::address_of(const char* symbol, int signature_version) const {
  void* address = nullptr;
  // An unknown name succeeds and gives null. The toolkit's stub library fails every call.
  const CUresult result = get_proc_address(symbol, &address, signature_version,
                                           CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  if (result == CUDA_ERROR_STUB_LIBRARY) throw std::runtime_error("libcuda is the toolkit's stub");
  if (address == nullptr) throw std::runtime_error(fmt::format("the driver has no {}", symbol));
  return address;
}

const Driver& driver() {
  static OnceMap<std::monostate, Driver> chosen;
  return chosen.get({}, choose_driver);
}

std::string why_no_gpu() {
  try {
    gpu_driver();
    return {};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

std::optional<generator::Architecture> emulated_architecture() {
  const std::string setting = environment("ATTNJIT_EMULATE");
  if (setting.empty() || generator::lower_case(setting) == "off") return std::nullopt;
  try {
    return generator::parse_architecture(setting);
  } catch (const std::invalid_argument&) {
    throw std::invalid_argument(fmt::format(
        "ATTNJIT_EMULATE: expected off or an architecture such as sm_90a, found '{}'", setting));
  }
}

std::filesystem::path emulator_path() {
  constexpr const char* kName = "libattnjit_emulator.so";
  const std::filesystem::path installed = own_directory() / ATTNJIT_LIBRARIES_FROM_COMMAND / kName;
  const std::filesystem::path beside = own_directory() / kName;
  return !std::filesystem::exists(beside) && std::filesystem::exists(installed) ? installed
                                                                                : beside;
}

}  // namespace attnjit::runtime
