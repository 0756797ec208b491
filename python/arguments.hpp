// A call, from a dict of DLPack capsules and plain values.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

#include "attnjit/attnjit.hpp"

namespace attnjit::python {

namespace nb = nanobind;

// Turns capsules into views, and keeps their tensors alive.
class Capsules {
 public:
  explicit Capsules(bool takes_host_memory = false) : takes_host_memory_(takes_host_memory) {}

  template <class Tensor>
  Tensor view(std::string_view name, nb::handle capsule) {
    const nb::ndarray<>& array = open(name, capsule);
    return {array.data(), dtype_of(name, array), Dims(std::span(array.shape_ptr(), array.ndim())),
            Dims(std::span(array.stride_ptr(), array.ndim()))};
  }

 private:
  const nb::ndarray<>& open(std::string_view name, nb::handle capsule);
  static DType dtype_of(std::string_view name, const nb::ndarray<>& array);

  bool takes_host_memory_;
  std::vector<nb::ndarray<>> arrays_;
};

struct Arguments {
  // The dict must outlive this. A value that is None is absent. An unknown name is a TypeError.
  // With `heads_first`, q, k, v and out have PyTorch's order of axes, as do their gradients and
  // tangents. That saves their transposes.
  explicit Arguments(const nb::dict& given, bool takes_host_memory = false);

  Capsules capsules;
  Attention call;
  Gradients gradients;
  Tangents tangents;
};

struct AppendArguments {
  explicit AppendArguments(const nb::dict& given);

  Capsules capsules;
  Append call;
};

// The name of each row of the table of options, and its sample in JSON.
nb::dict option_samples();

}  // namespace attnjit::python
