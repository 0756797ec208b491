#include "python/cache.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "python/results.hpp"

namespace attnjit::python {
namespace {

void run_configure(const nb::bytes& directory,
                   const std::optional<std::vector<nb::bytes>>& read_only,
                   std::optional<std::uint64_t> max_bytes, std::optional<bool> compile,
                   const nb::bytes& record) {
  CacheSettings settings{path_of(directory), std::nullopt, max_bytes, compile, path_of(record)};
  if (read_only) {
    std::transform(read_only->begin(), read_only->end(),
                   std::back_inserter(settings.read_only.emplace()), path_of);
  }
  configure_cache(settings);
}

nb::object run_warm(const nb::bytes& name, const std::vector<std::string>& architectures,
                    const nb::bytes& directory, bool backward, bool jvp, bool double_backward,
                    bool dry_run, int jobs, const nb::callable& progress) {
  const std::filesystem::path manifest = path_of(name);
  const WarmOptions options{architectures, path_of(directory),        backward, dry_run,
                            jobs,          locked_progress(progress), jvp,      double_backward};
  return unlocked_report([&] { return warm(manifest, options); });
}

nb::object run_list(const nb::bytes& name) {
  return unlocked_report([directory = path_of(name)] { return list_cache(directory); });
}

nb::object run_prune(const nb::bytes& directory, std::optional<std::uint64_t> max_bytes,
                     std::optional<std::int64_t> max_seconds, bool damaged) {
  PruneOptions options{path_of(directory), max_bytes, std::nullopt, damaged};
  if (max_seconds) options.max_age = std::chrono::seconds(*max_seconds);
  return unlocked_report([&] { return prune_cache(options); });
}

nb::object run_clear(const nb::bytes& name) {
  return unlocked_report([directory = path_of(name)] { return clear_cache(directory); });
}

}  // namespace

void bind_cache(nb::module_& module) {
  // NOLINTNEXTLINE(bugprone-unused-raii,bugprone-throw-keyword-missing): the module keeps it
  nb::exception<NotCached>(module, "NotCachedError", PyExc_RuntimeError);
  const auto optional = nb::arg().none();
  module.def("configure_cache", run_configure, nb::arg(), optional, optional, optional, nb::arg());
  module.def("warm", run_warm);
  module.def("list_cache", run_list);
  module.def("prune_cache", run_prune, nb::arg(), optional, optional, nb::arg());
  module.def("clear_cache", run_clear);
}

}  // namespace attnjit::python
