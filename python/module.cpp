// attnjit._core: the C++ interface over DLPack capsules.

#include <fmt/format.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "attnjit/attnjit.hpp"
#include "runtime/driver.hpp"

namespace attnjit::python {
namespace {

namespace nb = nanobind;

using Array = nb::ndarray<>;
using OptionalText = std::optional<std::string_view>;

DType dtype_of(const char* name, const Array& array) {
  using Code = nb::dlpack::dtype_code;
  const nb::dlpack::dtype type = array.dtype();
  const auto code = static_cast<Code>(type.code);
  if (code == Code::Float && type.bits == 16) return DType::f16;
  if (code == Code::Bfloat && type.bits == 16) return DType::bf16;
  if (code == Code::Float && type.bits == 32) return DType::f32;
  throw std::invalid_argument(fmt::format("{}: expected the type f16 or bf16, found {} of {} bits",
                                          name, code == Code::Float ? "a float" : "another kind",
                                          type.bits));
}

void check_device(const char* name, const Array& array, const Array& q) {
  const bool emulated = runtime::driver().emulated;
  if (array.device_type() != (emulated ? nb::device::cpu::value : nb::device::cuda::value)) {
    throw std::invalid_argument(fmt::format(
        fmt::runtime(emulated ? "{}: expected a CPU tensor, since ATTNJIT_EMULATE is set"
                              : "{}: expected a CUDA tensor; only the emulator "
                                "(ATTNJIT_EMULATE=sm_90a) takes CPU tensors"),
        name));
  }
  if (array.device_id() != q.device_id()) {
    throw std::invalid_argument(
        fmt::format("{}: expected a tensor on q's device {}, found device {}", name, q.device_id(),
                    array.device_id()));
  }
}

template <class Tensor>
Tensor view(const char* name, const Array& array, const Array& q) {
  check_device(name, array, q);
  return {array.data(), dtype_of(name, array), Dims(std::span(array.shape_ptr(), array.ndim())),
          Dims(std::span(array.stride_ptr(), array.ndim()))};
}

Causal causal_of(nb::handle corner) {
  std::string_view text;
  if (corner.is_none()) return Causal::none;
  if (nb::try_cast(corner, text) && text == "top-left") return Causal::top_left;
  if (text == "bottom-right") return Causal::bottom_right;
  throw std::invalid_argument(fmt::format(
      "causal: expected None, 'top-left' or 'bottom-right', found {}", nb::repr(corner).c_str()));
}

Attention call_of(const Array& q, const Array& k, const Array& v, nb::handle causal,
                  OptionalText schedule) {
  return {.q = view<Input>("q", q, q),
          .k = view<Input>("k", k, q),
          .v = view<Input>("v", v, q),
          .causal = causal_of(causal),
          .schedule = schedule.value_or("")};
}

void run_forward(const Array& q, const Array& k, const Array& v, const Array& out,
                 const std::optional<Array>& lse, nb::handle causal, std::optional<float> scale,
                 OptionalText schedule, std::uintptr_t stream) {
  Attention call = call_of(q, k, v, causal, schedule);
  call.scale = scale;
  call.out = view<Output>("out", out, q);
  if (lse) call.lse = view<Output>("lse", *lse, q);
  const nb::gil_scoped_release unlocked;
  forward(call, reinterpret_cast<Stream>(stream));
}

void run_prepare(const Array& q, const Array& k, const Array& v, nb::handle causal,
                 OptionalText schedule, std::optional<std::int64_t> max_queries,
                 std::optional<std::int64_t> max_keys, std::uintptr_t stream) {
  const Attention call = call_of(q, k, v, causal, schedule);
  LengthRange lengths;
  lengths.max_queries = max_queries.value_or(lengths.max_queries);
  lengths.max_keys = max_keys.value_or(lengths.max_keys);
  const nb::gil_scoped_release unlocked;
  prepare(call, lengths, reinterpret_cast<Stream>(stream));
}

nb::dict run_explain(const Array& q, const Array& k, const Array& v, nb::handle causal,
                     OptionalText schedule, std::uintptr_t stream) {
  const Attention call = call_of(q, k, v, causal, schedule);
  const Explanation explanation = [&] {
    const nb::gil_scoped_release unlocked;
    return explain(call, reinterpret_cast<Stream>(stream));
  }();
  nb::dict fields;
  fields["family"] = explanation.family;
  fields["architecture"] = explanation.architecture;
  fields["schedule"] = explanation.schedule;
  fields["threads"] = explanation.threads;
  fields["registers"] = explanation.registers;
  fields["shared_bytes"] = explanation.shared_bytes;
  fields["spilled_bytes"] = explanation.spilled_bytes;
  fields["warnings"] = explanation.warnings;
  return fields;
}

}  // namespace
}  // namespace attnjit::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature
NB_MODULE(_core, module) {
  using namespace attnjit::python;
  using nanobind::arg;
  module.attr("version") = ATTNJIT_VERSION;
  module.def("forward", run_forward, arg("q"), arg("k"), arg("v"), arg("out"), arg("lse").none(),
             arg("causal").none(), arg("scale").none(), arg("schedule").none(), arg("stream"));
  module.def("prepare", run_prepare, arg("q"), arg("k"), arg("v"), arg("causal").none(),
             arg("schedule").none(), arg("max_queries").none(), arg("max_keys").none(),
             arg("stream"));
  module.def("explain", run_explain, arg("q"), arg("k"), arg("v"), arg("causal").none(),
             arg("schedule").none(), arg("stream"));
}
