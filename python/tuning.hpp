#pragma once

#include <nanobind/nanobind.h>

namespace attnjit::python {

void bind_tuning(nanobind::module_& module);

}  // namespace attnjit::python
