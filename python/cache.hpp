#pragma once

#include <nanobind/nanobind.h>

namespace attnjit::python {

void bind_cache(nanobind::module_& module);

}  // namespace attnjit::python
