#include "runtime/deploy/warm.hpp"

#include <map>
#include <set>

#include "generator/select/schedule_table.hpp"
#include "runtime/deploy/manifest.hpp"
#include "runtime/plan/cache_settings.hpp"
#include "runtime/plan/coverage.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/plan/target.hpp"
#include "runtime/plan/tuning_file.hpp"
#include "runtime/support/fork_guard.hpp"
#include "runtime/support/parallel.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;
using generator::Stage;

// Enough to generate a kernel again. The sources of a large manifest would fill the memory.
struct Recipe {
  generator::Variant variant;
  int bucket;
  std::string family;
  std::string schedule;
  Format format;
  int newest_nvrtc;
  int call;  // the number of the first that needs it

  [[nodiscard]] generator::Kernel kernel() const {
    return generate(variant, bucket, {family, schedule});
  }
};

// The distinct kernels of calls on targets.
class Recipes {
 public:
  explicit Recipes(const generator::ScheduleTable& tuning) : tuning_(tuning) {
    for (const auto* const table : {&tuning, &generator::shipped_table()}) {
      for (const generator::TableEntry& entry : table->entries())
        gpus_[entry.variant.architecture.capability].insert(entry.gpu);
    }
  }

  // They are small, and a manifest has no words for `merge` and its like.
  void add_helpers(const Target& target) {
    for (const Pass pass : {Pass::list_tiles, Pass::sum, Pass::add_groups, Pass::merge,
                            Pass::dropout_mask, Pass::advance_dropout}) {
      add_kernel({{target.architecture}, 0, pass}, {}, target);
    }
  }

  void add_append(const CallDescription& description, const Target& target) {
    call_ = description.number;
    const generator::Variant variant = generator::append_variant(
        target.architecture, generator::parse_dtype(description.dtype), description.cache_dtype());
    add_kernel({variant, 0, Pass::append_kv}, {}, target);
  }

  void add_call(const CallDescription& description, const Target& target, Stage stage) {
    call_ = description.number;
    Attention call = description.call();
    call.schedule = description.schedule;
    const Shape shape(call);
    const generator::Variant variant = variant_of(shape, target.architecture, description.layout);
    const generator::Overrides overrides = overrides_of(call);
    // These go to the same families at every length, and a call that lacks one may have the others.
    if (reads_tangents(lead_of(stage))) require_family(call, variant, lead_of(stage));
    // The reference of `run --check` asks the device for the functions' results.
    if (variant.functions) add_kernel({variant, 0, Pass::evaluate}, overrides, target);
    // A forced family or schedule may suit only some of the lengths, and calls at others fail.
    // Null for a pass that some length has a kernel for.
    std::map<Pass, std::exception_ptr> refusals;
    for (const NeededKernel& needed :
         kernels_like(shape, variant, overrides, description.lengths, stage)) {
      try {
        add_kernel(needed, overrides, target);
        if (!is_helper(needed.pass)) refusals[needed.pass] = nullptr;
      } catch (const std::invalid_argument&) {
        refusals.emplace(needed.pass, std::current_exception());
      }
    }
    for (const auto& [pass, refusal] : refusals) {
      if (refusal) std::rethrow_exception(refusal);
    }
    if (!refusals.empty()) return;
    require_family(call, variant, lead_of(stage));
    refuse("the {} family serves a call at none of its lengths", overrides.family);
  }

  [[nodiscard]] const std::vector<Recipe>& all() const { return recipes_; }

 private:
  // What any GPU of the architecture would choose, with the user's tuning and without it.
  void add_kernel(const NeededKernel& needed, const generator::Overrides& overrides,
                  const Target& target) {
    const generator::Variant variant = needed.variant.for_pass(needed.pass);
    const std::string request = fmt::format("{} {} {} {}", nlohmann::json(variant).dump(),
                                            is_helper(needed.pass) ? 0 : needed.bucket,
                                            overrides.family, overrides.schedule);
    if (requests_.contains(request)) return;
    const auto add = [&](std::string_view gpu, const generator::ScheduleTable& tuning) {
      const generator::Kernel kernel =
          choose_kernel(variant, needed.bucket, overrides, gpu, tuning);
      if (!keys_.insert(key_of(kernel, Format::cubin).hex()).second) return;
      Recipe recipe{variant,
                    needed.bucket,
                    std::string(kernel.family),
                    is_helper(needed.pass) ? "" : kernel.schedule_text(),
                    Format::cubin,
                    target.newest_nvrtc,
                    call_};
      recipes_.push_back(recipe);
      recipe.format = Format::ptx;
      if (emulated_architecture() == target.architecture) recipes_.push_back(recipe);
    };
    add("", untuned_);
    for (const std::string& gpu : gpus_[target.architecture.capability]) {
      add(gpu, untuned_);
      add(gpu, tuning_);
    }
    requests_.insert(request);
  }

  const generator::ScheduleTable& tuning_;
  generator::ScheduleTable untuned_;
  std::map<int, std::set<std::string>> gpus_;  // that tables name, by capability
  std::set<std::string> requests_;
  std::set<std::string> keys_;
  std::vector<Recipe> recipes_;
  int call_ = 0;
};

template <class Work>
void blaming_call(const std::filesystem::path& manifest, int number, Work work) {
  try {
    work();
  } catch (const std::invalid_argument& error) {
    if (manifest.empty()) throw;
    refuse("{}: call {}: {}", manifest.string(), number, error.what());
  }
}

std::vector<Recipe> recipes_for(std::span<const CallDescription> calls,
                                const std::filesystem::path& manifest, const WarmOptions& options) {
  const ForkGuard no_fork;
  // Calls would pass over a broken tuning file, but whoever warms can mend it.
  const generator::ScheduleTable tuning = read_tuning(default_tuning_file());
  Recipes recipes(tuning);
  const generator::StageSet for_all =
      generator::stages_with(options.backward, options.jvp, options.double_backward);
  for (const std::string& architecture :
       options.architectures.empty() ? std::vector<std::string>(1) : options.architectures) {
    const Target target = target_of(architecture);
    for (const CallDescription& call : calls) {
      blaming_call(manifest, call.number, [&] {
        if (call.is_append) return recipes.add_append(call, target);
        const generator::StageSet stages = wanted_stages(call, for_all, target.architecture);
        for (const generator::StageRow& row : generator::kStageRows) {
          if (stages.has(row.stage)) recipes.add_call(call, target, row.stage);
        }
      });
    }
    recipes.add_helpers(target);
  }
  return recipes.all();
}

}  // namespace

Warming warm_calls(std::span<const CallDescription> calls, const WarmOptions& options,
                   const std::filesystem::path& manifest) {
  if (options.jobs < 0) refuse("jobs: expected 0 or more, found {}", options.jobs);
  const auto report = [&](const std::string& line) {
    if (options.progress) options.progress(line);
  };
  const cache::DiskCache cache = writable_cache(options.directory);
  const std::vector<Recipe> recipes = recipes_for(calls, manifest, options);
  std::vector<Recipe> missing = recipes;
  std::erase_if(missing, [&](const Recipe& recipe) {
    const auto key = find_image(cache, recipe.kernel(), recipe.format, recipe.newest_nvrtc);
    if (key && !options.dry_run) cache.renew(*key);
    return key.has_value();
  });
  Warming warming{cache.directory(), std::ssize(recipes), std::ssize(missing)};
  report(fmt::format("{} lacks {} of {} kernels", cache.directory().string(), warming.missing,
                     warming.kernels));
  if (options.dry_run) return warming;

  // A directory that is named is for shipping, so the umask decides who may read it.
  if (!options.directory.empty()) std::filesystem::create_directories(options.directory);
  const auto compile = [&](std::size_t i) {
    const Recipe& recipe = missing[i];
    blaming_call(manifest, recipe.call,
                 [&] { add_image(cache, recipe.kernel(), recipe.format, recipe.newest_nvrtc); });
  };
  const auto announce = [&](std::size_t i) {
    const Recipe& recipe = missing[i];
    report(fmt::format("[{}/{}] {} {}{}", i + 1, missing.size(), recipe.variant.architecture,
                       entry_point_of(recipe.variant),
                       recipe.format == Format::ptx ? ", for the emulator" : ""));
  };
  run_in_parallel(missing.size(), compile, announce, options.jobs);
  return warming;
}

}  // namespace attnjit::runtime

namespace attnjit {

Warming warm(const std::filesystem::path& manifest, const WarmOptions& options) {
  const auto calls = [&] {
    const runtime::ForkGuard no_fork;
    return runtime::read_manifest(manifest);
  }();
  return runtime::warm_calls(calls, options, manifest);
}

}  // namespace attnjit
