// attnjit warm and attnjit cache. Neither needs a GPU.

#include <fmt/ranges.h>

#include <ctime>
#include <iterator>
#include <map>
#include <sstream>

#include "runtime/deploy/warm.hpp"
#include "runtime/plan/cache_settings.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace attnjit::cli {
namespace {

std::string date_of(const CachedKernel& kernel) {
  const std::time_t seconds = kernel.written.time_since_epoch().count();
  std::tm local{};
  localtime_r(&seconds, &local);
  return fmt::format("{}-{:02}-{:02}", local.tm_year + 1900, local.tm_mon + 1, local.tm_mday);
}

// A function may run to pages, and --json has all of it.
std::string short_call_of(const CachedKernel& kernel) {
  if (kernel.call.empty()) return {};
  Report call = Report::parse(kernel.call);
  for (const char* const function : {"mask", "score"}) {
    if (!call.contains(function)) continue;
    std::istringstream text(call[function].get<std::string>());
    const std::string words = fmt::to_string(
        fmt::join(std::vector<std::string>(std::istream_iterator<std::string>(text), {}), " "));
    const std::string start = fmt::format("{:.60}", words);
    call[function] = start == words ? words : start + "...";
  }
  return runtime::json_text(call);
}

}  // namespace

void warm(const WarmFlags& flags) {
  WarmOptions options = flags.warming;
  options.progress = [](std::string_view line) { progress("{}", line); };
  std::vector calls(flags.appends ? 2 : 1, flags.call);
  calls.back().is_append = flags.appends;
  const Warming warming = flags.manifest ? attnjit::warm(*flags.manifest, options)
                                         : runtime::warm_calls(calls, options);
  print_report(report_of(warming), flags.json);
}

void list_entries(const CacheFlags& flags) {
  const std::vector<CachedKernel> kernels = list_cache(flags.pruning.directory);
  if (flags.json) return print_report({{"entries", report_of(kernels)}}, true);
  for (const CachedKernel& kernel : kernels) {
    fmt::print("{} {:>5} KiB  {:<7}{:<6}{:<9}{:<16}{}\n", date_of(kernel),
               (kernel.bytes + 1023) / 1024, kernel.architecture, kernel.format, kernel.family,
               kernel.damaged ? "damaged" : kernel.pass,
               kernel.damaged ? kernel.file : short_call_of(kernel));
  }
}

void show_statistics(const CacheFlags& flags) {
  const std::vector<CachedKernel> kernels = list_cache(flags.pruning.directory);
  std::uint64_t bytes = 0;
  int damaged = 0;
  std::map<std::string, int> architectures;
  std::map<std::string, int> compilers;
  for (const CachedKernel& kernel : kernels) {
    bytes += kernel.bytes;
    ++(kernel.damaged ? damaged : architectures[kernel.architecture]);
    if (!kernel.damaged) ++compilers[kernel.nvrtc];
  }
  const std::uint64_t cap = runtime::cache_size_cap();
  print_report(
      {{"directory", runtime::writable_cache(flags.pruning.directory).directory().string()},
       {"entries", kernels.size()},
       {"damaged", damaged},
       {"bytes", bytes},
       {"max_bytes", cap == UINT64_MAX ? Report() : Report(cap)},
       {"architectures", architectures},
       {"nvrtc", compilers}},
      flags.json);
}

void verify_entries(const CacheFlags& flags) {
  const std::vector<CachedKernel> kernels = list_cache(flags.pruning.directory);
  std::vector<std::string> damaged;
  for (const CachedKernel& kernel : kernels) {
    if (kernel.damaged) damaged.push_back(kernel.file);
  }
  print_report({{"entries", kernels.size()}, {"damaged", damaged}}, flags.json);
  if (damaged.empty()) return;
  throw std::runtime_error(fmt::format(
      "{} of {} entries are damaged or unreadable; `attnjit cache prune --damaged` deletes the "
      "damaged ones",
      damaged.size(), kernels.size()));
}

void prune_entries(const CacheFlags& flags) {
  print_report({{"deleted", report_of(prune_cache(flags.pruning))}}, flags.json);
}

void clear_entries(const CacheFlags& flags) {
  print_report({{"deleted", report_of(clear_cache(flags.pruning.directory))}}, flags.json);
}

}  // namespace attnjit::cli
