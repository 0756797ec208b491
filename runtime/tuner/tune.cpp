#include "runtime/tuner/tune.hpp"

#include <fmt/ranges.h>

#include <list>

#include "generator/spec/buckets.hpp"
#include "runtime/deploy/manifest.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/plan/target.hpp"
#include "runtime/plan/tuning_file.hpp"
#include "runtime/support/user_file.hpp"
#include "runtime/tuner/gpu_timer.hpp"

namespace attnjit::runtime {
namespace {

namespace fs = std::filesystem;
using generator::Candidate;
using generator::Pass;

// A call, validated for a target.
struct Job {
  Job(const TunedCall& tuned, const Target& target)
      : call(tuned.call), family(overrides_of(call).family) {
    const Shape shape(call);
    if (!shape.has_rows() || !shape.has_keys()) refuse("expected a call with queries and keys");
    if (!call.schedule.empty()) refuse("schedule: expected none, since tuning chooses it");
    variant = variant_of(shape, target.architecture,
                         std::max(Matrices(call, shape).layout(), tuned.layout));
    bucket = length_class(shape).bucket;
    require_family(call, variant, Pass::forward);
    passes.add(Pass::forward);
    if (!tuned.backward) return;
    require_family(call, variant, Pass::dq);
    for (const Pass pass : backward_passes(variant, every_gradient(shape), {family, ""}))
      passes.add(pass);
  }

  [[nodiscard]] Candidate present(Pass pass, const Target& target, const fs::path& file) const {
    const generator::Kernel kernel =
        choose_kernel(variant.for_pass(pass), bucket, {family, ""}, target.gpu, read_tuning(file));
    return {std::string(kernel.family), kernel.schedule_text()};
  }

  // Spelled out, so that no table applies.
  [[nodiscard]] std::string default_schedules() const {
    std::string text;
    for (const Pass pass : passes)
      text += generate(variant.for_pass(pass), bucket, {family, ""}).schedule_text() + ",";
    return text;
  }

  const Attention& call;
  std::string_view family;
  generator::Variant variant;
  int bucket = 0;
  Passes passes;
};

KernelTuning list_candidates(const Job& job, Pass pass, const Candidate& present) {
  const generator::Variant variant = job.variant.for_pass(pass);
  KernelTuning listed{entry_point_of(variant), {}, {present.family, present.schedule}};
  for (const Candidate& candidate : first_candidates(variant, job.bucket, job.family))
    listed.ranking.push_back({candidate.family, candidate.schedule});
  return listed;
}

void keep_winner(const Job& job, Pass pass, const KernelTuning& tuning, const Device& device,
                 const fs::path& file) {
  const auto tenths = [](const TriedSchedule& tried) {
    return tried.microseconds ? nlohmann::json(std::round(*tried.microseconds * 10) / 10) : nullptr;
  };
  const TriedSchedule& winner = tuning.ranking.front();
  nlohmann::json entry = generator::TableEntry{device.name,
                                               job.variant.for_pass(pass),
                                               generator::shortest_in(job.bucket),
                                               generator::longest_in(job.bucket),
                                               winner.family,
                                               winner.schedule};
  entry["measured"] = {{"q", text_of(job.call.q.sizes)},
                       {"k", text_of(job.call.k.sizes)},
                       {"microseconds", tenths(winner)},
                       {"microseconds_before", tenths(tuning.present)}};
  update_tuning(file, [&](auto& table) { table.add(nlohmann::json::array({entry})); });
}

class Run {
 public:
  Run(const TuningOptions& options, const fs::path& file, Timer timer)
      : file_(writable_user_file(file)),
        timer_(std::move(timer)),
        progress_(options.progress ? options.progress : [](std::string_view) {}) {
    if (timer_) return;
    timer_ = [gpu = std::make_shared<GpuTimer>()](const generator::Kernel&, const auto& enqueue) {
      return gpu->microseconds(enqueue);
    };
  }

  void tune(const Job& job, const Target& target) {
    const Device& on = device(current_device());
    const std::string defaults = job.default_schedules();
    const Plan usual(on, job.variant, job.bucket, {job.family, defaults});
    SavedTimings& saved =
        saved_.emplace_back(file_, fmt::format("{} {}", on.name, inputs_of(job.call)));
    Search search(job.call, usual, job.passes, saved, file_, timer_, progress_);
    for (const Pass pass : job.passes) {
      if (is_helper(pass)) continue;
      results_.push_back(search.tune(pass, job.present(pass, target, file_)));
      if (results_.back().kept) keep_winner(job, pass, results_.back(), on, file_);
    }
  }

  // Until now, a run that stopped would have needed the timings of every call.
  std::vector<KernelTuning> finish() {
    for (const SavedTimings& saved : saved_) saved.discard();
    return std::move(results_);
  }

 private:
  fs::path file_;
  Timer timer_;
  Search::Progress progress_;
  std::list<SavedTimings> saved_;
  std::vector<KernelTuning> results_;
};

}  // namespace

std::vector<KernelTuning> tune_calls(std::span<const TunedCall> calls, const TuningOptions& options,
                                     const Timer& timer) {
  if (!options.dry_run && !options.architecture.empty())
    refuse("architecture: expected one only for a dry run; tuning measures this machine's GPU");
  const fs::path file = options.file.empty() ? default_tuning_file() : options.file;
  read_tuning(file);  // a broken one is refused before any work
  std::optional<ContextScope> context;
  if (!calls.empty() && !options.dry_run && calls.front().call.q.data != nullptr)
    context.emplace(nullptr, calls.front().call.q.data);
  const Target target = target_of(options.architecture);
  std::vector<Job> jobs;
  for (const TunedCall& call : calls) jobs.emplace_back(call, target);

  if (options.dry_run) {
    std::vector<KernelTuning> lists;
    for (const Job& job : jobs) {
      for (const Pass pass : job.passes) {
        if (!is_helper(pass))
          lists.push_back(list_candidates(job, pass, job.present(pass, target, file)));
      }
    }
    return lists;
  }
  if (!timer) require_timing_gpu("tune");
  if (file.empty()) refuse("expected a file for the results: set ATTNJIT_TUNING or HOME");
  if (!context) context.emplace();
  Run run(options, file, timer);
  for (const Job& job : jobs) run.tune(job, target);
  return run.finish();
}

}  // namespace attnjit::runtime

namespace attnjit {

std::vector<KernelTuning> tune(const Attention& call, const TuningOptions& options) {
  const runtime::TunedCall tuned{call, options.backward};
  return runtime::tune_calls(std::span(&tuned, 1), options);
}

std::vector<KernelTuning> tune_manifest(const std::filesystem::path& manifest,
                                        const TuningOptions& options) {
  const std::vector<runtime::CallDescription> descriptions = runtime::read_manifest(manifest);
  const generator::Architecture architecture =
      runtime::target_of(options.architecture).architecture;
  const generator::StageSet for_all = generator::stages_with(options.backward, false, false);
  std::vector<runtime::TunedCall> calls;
  calls.reserve(descriptions.size());
  for (const runtime::CallDescription& description : descriptions) {
    if (description.is_append) continue;  // which has no schedule
    // The passes that read tangents keep their default schedules.
    const bool backward =
        wanted_stages(description, for_all, architecture).has(generator::Stage::backward);
    calls.push_back({description.call(), backward, description.layout});
  }
  return runtime::tune_calls(calls, options);
}

}  // namespace attnjit
