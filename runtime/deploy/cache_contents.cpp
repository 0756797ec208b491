// The calls that list and delete cached kernels.

#include "attnjit/cache.hpp"
#include "cache/upkeep.hpp"
#include "runtime/plan/cache_settings.hpp"
#include "runtime/plan/manifest_entry.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit {
namespace {

// The usual directory need not exist yet, but a name that leads nowhere is a mistake.
cache::DiskCache existing_cache(const std::filesystem::path& directory) {
  if (!directory.empty() && !std::filesystem::is_directory(directory))
    runtime::refuse("{}: expected a directory", directory.string());
  return runtime::writable_cache(directory);
}

void describe_entry(CachedKernel& kernel, const cache::Entry& entry) {
  kernel.family = entry.text("family");
  kernel.format = entry.text("format");
  kernel.nvrtc = entry.text("nvrtc");
  try {
    const generator::Variant variant = entry.header.at("variant");
    kernel.architecture = name_of(variant.architecture);
    kernel.pass = name_of(variant.pass);
    const generator::Stage stage = stage_of(variant.pass);
    // No other kernel that writes gradients shows that the output is in f32.
    if ((variant.pass == generator::Pass::row_terms ||
         variant.pass == generator::Pass::tangent_terms) &&
        variant.has(generator::Feature::f32_out)) {
      generator::Variant plain = variant;
      plain.head_size = variant.value_size;
      kernel.call = runtime::manifest_entry(plain, {}, stage).dump();
    }
    if (variant.pass == generator::Pass::append_kv)
      kernel.call = runtime::manifest_entry(variant, {}, stage).dump();
    if (is_helper(variant.pass)) return;
    kernel.schedule = entry.text("schedule");
    // A kernel lacks its call's shape classes. Only a prefill on Hopper shows that it had not this.
    generator::Variant of_call = variant;
    if (variant.architecture != generator::kHopper || variant.has(generator::Feature::decoding))
      of_call.features.set(generator::Feature::serving);
    kernel.call = runtime::manifest_entry(of_call, {}, stage).dump();
  } catch (const std::exception&) {
    kernel.pass = "unknown";  // a later release wrote it
  }
}

Removal removal_of(std::vector<cache::OwnFile> files) {
  Removal removal;
  for (const cache::OwnFile& file : cache::remove_files(std::move(files))) {
    ++removal.files;
    removal.bytes += file.bytes;
  }
  return removal;
}

}  // namespace

std::vector<CachedKernel> list_cache(const std::filesystem::path& directory) {
  const cache::DiskCache cache = existing_cache(directory);
  std::vector<CachedKernel> kernels;
  for (const cache::OwnFile& file : own_files(cache)) {
    if (!file.key) continue;
    const std::optional<cache::Entry> entry = cache.load(*file.key);
    if (!entry && !std::filesystem::exists(file.path)) continue;
    kernels.push_back({file.path.filename(), file.bytes,
                       std::chrono::floor<std::chrono::seconds>(file.written), !entry});
    if (entry) describe_entry(kernels.back(), *entry);
  }
  return kernels;
}

Removal prune_cache(const PruneOptions& options) {
  if (options.max_age && options.max_age->count() < 0)
    runtime::refuse("max_age: expected 0 or more seconds, found {}", options.max_age->count());
  cache::Limits limits{options.max_bytes, options.max_age, options.damaged};
  if (!limits.bytes && !limits.age && !limits.whole) limits.bytes = runtime::cache_size_cap();
  return removal_of(files_beyond(existing_cache(options.directory), limits));
}

Removal clear_cache(const std::filesystem::path& directory) {
  return removal_of(files_beyond(existing_cache(directory), {.age = std::chrono::seconds::min()}));
}

}  // namespace attnjit
