// attnjit tune: rankings of schedules, and the merging of their files.

#include "runtime/plan/tuning_file.hpp"
#include "runtime/support/user_file.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace attnjit::cli {
namespace {

namespace fs = std::filesystem;

void print_ranking(const KernelTuning& tuning, bool dry_run) {
  fmt::print("{}: {} schedules\n", tuning.kernel, tuning.ranking.size());
  for (const TriedSchedule& tried : tuning.ranking) {
    const bool is_present =
        tried.family == tuning.present.family && tried.schedule == tuning.present.schedule;
    if (!dry_run) {
      fmt::print("{:>12}",
                 tried.microseconds ? fmt::format("{:.1f} us", *tried.microseconds) : "rejected");
    }
    fmt::print("  {:<9}{}{}\n", tried.family, tried.schedule, is_present ? "  (present)" : "");
    if (!tried.fault.empty()) fmt::print("{:14}{}\n", "", tried.fault);
  }
  if (dry_run) return;
  fmt::print("  {} the present choice by more than the noise ({:.1f} us)\n",
             tuning.kept ? "Kept the first: it beats" : "Kept none: none beats",
             tuning.noise_microseconds);
}

void merge_files(const TuneOptions& options, const fs::path& file) {
  using generator::ScheduleTable;
  std::vector<ScheduleTable> tables;
  for (const std::string& source : options.merged) {
    tables.push_back(runtime::parse_user_file(
        source, [](std::string_view text) { return ScheduleTable(text); }));
  }
  std::size_t entries = 0;
  runtime::update_tuning(file, [&](ScheduleTable& merged) {
    for (const ScheduleTable& table : tables) merged.add(table);
    entries = merged.entries().size() + merged.faults().size();
  });
  print_report({{"file", file.string()}, {"entries", entries}}, options.json);
}

}  // namespace

void tune(const TuneOptions& options) {
  TuningOptions tuning = options.tuning;
  if (tuning.file.empty()) tuning.file = runtime::default_tuning_file();
  if (!options.merged.empty()) return merge_files(options, tuning.file);

  tuning.progress = [](std::string_view line) { progress("{}", line); };
  const std::vector<KernelTuning> results = options.manifest.empty()
                                                ? attnjit::tune(options.call.call(), tuning)
                                                : tune_manifest(options.manifest, tuning);
  bool kept_any = false;
  for (const KernelTuning& result : results) {
    if (!options.json) print_ranking(result, tuning.dry_run);
    kept_any = kept_any || result.kept;
  }
  if (options.json)
    print_report({{"file", tuning.file.string()}, {"kernels", report_of(results)}}, true);
  if (kept_any) progress("the results are in {}", tuning.file.string());
}

}  // namespace attnjit::cli
