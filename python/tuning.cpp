#include "python/tuning.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "attnjit/tuning.hpp"
#include "python/arguments.hpp"

namespace attnjit::python {
namespace {

std::filesystem::path path_of(const nb::bytes& name) {
  return std::string(name.c_str(), name.size());
}

nb::dict fields_of(const TriedSchedule& tried) {
  nb::dict fields;
  fields["family"] = tried.family;
  fields["schedule"] = tried.schedule;
  fields["microseconds"] = tried.microseconds;
  fields["fault"] = tried.fault;
  return fields;
}

nb::dict fields_of(const KernelTuning& tuning) {
  nb::list ranking;
  for (const TriedSchedule& tried : tuning.ranking) ranking.append(fields_of(tried));
  nb::dict fields;
  fields["kernel"] = tuning.kernel;
  fields["kept"] = tuning.kept;
  fields["noise_microseconds"] = tuning.noise_microseconds;
  fields["present"] = fields_of(tuning.present);
  fields["ranking"] = ranking;
  return fields;
}

// `call` is a dict of entries, or a manifest's name.
nb::list run_tune(nb::handle call, bool backward, bool dry_run, const std::string& architecture,
                  const nb::bytes& file, const nb::callable& progress) {
  // Calling into Python also lets Ctrl-C stop the run.
  const auto report = [&progress](std::string_view line) {
    const nb::gil_scoped_acquire locked;
    progress(line);
  };
  const TuningOptions options{backward, dry_run, architecture, path_of(file), report};
  std::vector<KernelTuning> results;
  if (nb::isinstance<nb::bytes>(call)) {
    const std::filesystem::path manifest = path_of(nb::cast<nb::bytes>(call));
    const nb::gil_scoped_release unlocked;
    results = tune_manifest(manifest, options);
  } else {
    const Arguments arguments(nb::cast<nb::dict>(call), true);
    const nb::gil_scoped_release unlocked;
    results = tune(arguments.call, options);
  }
  nb::list kernels;
  for (const KernelTuning& result : results) kernels.append(fields_of(result));
  return kernels;
}

}  // namespace

void bind_tuning(nb::module_& module) { module.def("tune", run_tune); }

}  // namespace attnjit::python
