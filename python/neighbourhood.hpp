#pragma once

#include <nanobind/nanobind.h>

namespace attnjit::python {

void bind_neighbourhood(nanobind::module_& module);

}  // namespace attnjit::python
