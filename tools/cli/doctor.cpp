// attnjit doctor: what was found, what is missing, and how to fix it.

#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "generator/select/families.hpp"
#include "runtime/plan/cache_settings.hpp"
#include "runtime/plan/plan.hpp"
#include "runtime/plan/target.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace attnjit::cli {
namespace {

namespace fs = std::filesystem;

struct Finding {
  bool ok = false;
  std::string detail;
  std::string fix{};
};

constexpr const char* kEmulateInstead = "set ATTNJIT_EMULATE=sm_90a to run kernels on the CPU";

bool is_served(generator::Architecture architecture) {
  return generator::family_for({architecture, DType::f16, 64, 64}, "") != nullptr;
}

Finding examine_devices() {
  const runtime::Driver& cuda = runtime::driver();
  int count = 0;
  cuda.check(cuda.device_get_count(&count), "count the devices");
  Finding finding;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const runtime::Device& device = runtime::device(ordinal);
    finding.ok = finding.ok || is_served(device.architecture);
    finding.detail += fmt::format("{} ({}, {} SMs); ", device.name, name_of(device.architecture),
                                  device.multiprocessors);
  }
  finding.detail +=
      fmt::format("driver for CUDA {}.{}", cuda.version / 1000, cuda.version % 1000 / 10);
  if (!finding.ok) finding.fix = fmt::format("use a GPU of sm_60 or later, or {}", kEmulateInstead);
  return finding;
}

Finding examine_driver() {
  if (!runtime::emulated_architecture()) {
    if (std::string reason = runtime::why_no_gpu(); !reason.empty()) {
      return {false, std::move(reason),
              fmt::format("install NVIDIA's driver, 525 or later, or {}", kEmulateInstead)};
    }
  }
  try {
    return examine_devices();
  } catch (const std::runtime_error& error) {
    return {false, error.what(), "reinstall attnjit or the driver"};
  }
}

Finding examine_nvrtc(const runtime::Target& target) {
  if (!runtime::may_compile()) return {true, "not needed: compiling is off"};
  const int newest = runtime::newest_nvrtc_for(target.architecture, target.newest_nvrtc);
  const auto path = runtime::find_nvrtc(newest);
  if (!path)
    return {false, "not found; only cached kernels can run", runtime::nvrtc_missing(newest)};
  try {
    const runtime::Nvrtc& nvrtc = runtime::Nvrtc::at(*path);
    const std::string found = fmt::format("{} at {}", nvrtc.version(), path->string());
    if (nvrtc.target_for(target.architecture)) return {true, found};
    return {false,
            fmt::format("{} cannot compile for {}; only cached kernels can run", found,
                        target.architecture),
            "install an NVRTC that knows this GPU, and if need be set ATTNJIT_NVRTC to it"};
  } catch (const std::runtime_error& error) {
    return {false, error.what(), "reinstall NVRTC, or set ATTNJIT_NVRTC to another copy"};
  }
}

Finding examine_cache() {
  constexpr const char* kFix = "set ATTNJIT_CACHE_DIR to a directory that you can write to";
  try {
    const fs::path directory = fs::absolute(runtime::writable_cache().directory());
    fs::path existing = directory;
    while (!fs::exists(existing)) existing = existing.parent_path();
    if (fs::is_directory(existing) && access(existing.c_str(), W_OK) == 0) {
      return {true, directory.string()};
    }
    return {false, fmt::format("cannot write to {}", directory.string()), kFix};
  } catch (const std::runtime_error& error) {
    return {false, error.what(), kFix};
  }
}

Finding examine_read_only(const std::vector<cache::DiskCache>& roots) {
  Finding finding{true, ""};
  for (const cache::DiskCache& root : roots) {
    const std::string name = root.directory().string();
    if (access(name.c_str(), X_OK) != 0 || !fs::is_directory(name))
      return {false, fmt::format("cannot read {}", name), "correct ATTNJIT_CACHE_READ_ONLY"};
    finding.detail += (finding.detail.empty() ? "" : ", ") + name;
  }
  return finding;
}

Finding examine_emulator() {
  const fs::path path = runtime::emulator_path();
  if (fs::exists(path)) return {true, path.string()};
  return {false, fmt::format("{} does not exist", path.string()), "rebuild or reinstall attnjit"};
}

}  // namespace

bool doctor(bool json) {
  const Finding device = examine_driver();
  const Finding nvrtc = examine_nvrtc(device.ok ? runtime::target_of("") : runtime::Target());
  const bool ready = device.ok && nvrtc.ok;

  Report report{{"ready", ready}};
  const auto add = [&](const char* name, const Finding& finding) {
    report[name] = {{"ok", finding.ok}, {"detail", finding.detail}, {"fix", finding.fix}};
    if (json) return;
    fmt::print("{:<9}{:<9}{}\n", name, finding.ok ? "ok" : "problem", finding.detail);
    if (!finding.ok) fmt::print("{:<9}{:<9}{}\n", "", "fix", finding.fix);
  };
  add("device", device);
  add("nvrtc", nvrtc);
  add("cache", examine_cache());
  if (const auto roots = runtime::read_only_caches(); !roots.empty())
    add("shipped", examine_read_only(roots));
  add("emulator", examine_emulator());
  if (json) print_report(report, true);
  return ready;
}

}  // namespace attnjit::cli
