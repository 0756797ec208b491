#include "python/tuning.hpp"

#include "python/arguments.hpp"
#include "python/results.hpp"

namespace attnjit::python {
namespace {

// `call` is a dict of arguments, or a manifest's name.
nb::object run_tune(nb::handle call, bool backward, bool dry_run, const std::string& architecture,
                    const nb::bytes& file, const nb::callable& progress) {
  const TuningOptions options{backward, dry_run, architecture, path_of(file),
                              locked_progress(progress)};
  if (nb::isinstance<nb::bytes>(call)) {
    const std::filesystem::path manifest = path_of(nb::cast<nb::bytes>(call));
    return unlocked_report([&] { return tune_manifest(manifest, options); });
  }
  const Arguments arguments(nb::cast<nb::dict>(call), true);
  return unlocked_report([&] { return tune(arguments.call, options); });
}

}  // namespace

void bind_tuning(nb::module_& module) { module.def("tune", run_tune); }

}  // namespace attnjit::python
