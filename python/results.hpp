// What the bindings of long-running and reporting calls share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <filesystem>
#include <functional>

#include "runtime/api/reports.hpp"

namespace attnjit::python {

namespace nb = nanobind;

inline std::filesystem::path path_of(const nb::bytes& name) {
  return std::string(name.c_str(), name.size());
}

// Runs the action without the interpreter's lock, and gives its result as dicts and lists.
template <class Action>
nb::object unlocked_report(Action action) {
  const std::string text = [&] {
    const nb::gil_scoped_release unlocked;
    return runtime::json_text(runtime::report_of(action()));
  }();
  return nb::module_::import_("json").attr("loads")(text);
}

// Calling into Python also lets Ctrl-C stop the run.
inline std::function<void(std::string_view)> locked_progress(const nb::callable& progress) {
  return [&progress](std::string_view line) {
    const nb::gil_scoped_acquire locked;
    progress(nb::bytes(line.data(), line.size()).attr("decode")("utf-8", "replace"));
  };
}

}  // namespace attnjit::python
