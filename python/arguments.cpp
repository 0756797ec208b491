#include "python/arguments.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <tuple>

#include "runtime/call/shape.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::python {
namespace {

using runtime::refuse;

template <class Value>
Value converted(std::string_view name, nb::handle value, const char* expected) {
  Value result{};
  if (nb::try_cast(value, result)) return result;
  const std::string found =
      PyCapsule_CheckExact(value.ptr()) ? "a tensor" : nb::repr(value).c_str();
  throw nb::type_error(fmt::format("{}: expected {}, found {:.80}", name, expected, found).c_str());
}

Causal causal_of(nb::handle corner) {
  std::string_view text;
  if (nb::try_cast(corner, text) && text == "top-left") return Causal::top_left;
  if (text == "bottom-right") return Causal::bottom_right;
  refuse("causal: expected None, 'top-left' or 'bottom-right', found {}", nb::repr(corner).c_str());
}

constexpr std::string_view kScalarPrefix = "scalars.";
constexpr std::string_view kGradientPrefix = "grad_";

NamedScalar scalar_of(std::string_view name, nb::handle value) {
  if (PyIndex_Check(value.ptr()) == 0)
    return {std::string(name), converted<double>(name, value, "a number")};
  return {std::string(name), converted<std::int64_t>(name, value, "an int of 32 bits, or a float")};
}

// Returns false for the name of a tensor.
bool set_option(Attention& call, std::string_view name, nb::handle value) {
  if (name == "causal") {
    call.causal = causal_of(value);
  } else if (name == "scale" || name == "softcap") {
    (name == "scale" ? call.scale : call.softcap) = converted<float>(name, value, "a number");
  } else if (name == "masked_score") {
    call.masked_score = converted<float>(name, value, "a number");
  } else if (name == "dropout") {
    call.dropout.rate = runtime::dropout_rate_of(converted<double>(name, value, "a number"));
  } else if (name == "schedule") {
    call.schedule = converted<std::string_view>(name, value, "text such as 'stages=2'");
  } else if (name == "family") {
    call.family = converted<std::string_view>(name, value, "a name such as 'portable'");
  } else if (name == "splits" || name == "diagonal") {
    (name == "splits" ? call.splits : call.diagonal) =
        converted<std::int64_t>(name, value, "an integer");
  } else if (name == "f32_out") {
    if (!runtime::is_present(call.out)) call.out.dtype = DType::f32;
  } else if (name == "tf32" || name == "batch_invariant") {
    (name == "tf32" ? call.tf32 : call.batch_invariant) =
        converted<bool>(name, value, "True or False");
  } else if (name == "window") {
    std::tie(call.window.left, call.window.right) =
        converted<std::pair<std::int64_t, std::int64_t>>(name, value,
                                                         "a pair of integers (left, right)");
  } else if (name == "mask_mod" || name == "score_mod") {
    (name == "mask_mod" ? call.functions.mask : call.functions.score) =
        converted<std::string_view>(name, value, "text");
  } else if (name == "block_size") {
    std::tie(call.blocks.query_block, call.blocks.key_block) =
        converted<std::pair<std::int64_t, std::int64_t>>(name, value,
                                                         "an integer, or a pair of them");
  } else if (name.starts_with(kScalarPrefix)) {
    call.functions.scalars.push_back(scalar_of(name.substr(kScalarPrefix.size()), value));
  } else if (name == "dropout_state" && !PyCapsule_CheckExact(value.ptr())) {
    std::tie(call.dropout.seed, call.dropout.offset) =
        converted<std::pair<std::uint64_t, std::uint64_t>>(
            name, value, "a tensor, or a pair (seed, offset) of integers from 0 to below 2^64");
  } else {
    return false;
  }
  return true;
}

}  // namespace

const nb::ndarray<>& Capsules::open(std::string_view name, nb::handle capsule) {
  // Other objects, such as NumPy arrays, might be converted to a copy.
  if (!PyCapsule_CheckExact(capsule.ptr())) {
    throw nb::type_error(
        fmt::format("{}: expected a PyTorch tensor, found {}", name, nb::inst_name(capsule).c_str())
            .c_str());
  }
  const nb::ndarray<>& array = arrays_.emplace_back(nb::cast<nb::ndarray<>>(capsule));
  const bool is_on_host = array.device_type() == nb::device::cpu::value;
  if (is_on_host && takes_host_memory_) return array;
  const bool emulated = runtime::driver().emulated;
  if (is_on_host && emulated) return array;
  if (emulated) refuse("{}: expected a CPU tensor, since ATTNJIT_EMULATE is set", name);
  if (array.device_type() != nb::device::cuda::value) {
    refuse(
        "{}: expected a CUDA tensor; only the emulator (ATTNJIT_EMULATE=sm_90a) takes CPU tensors",
        name);
  }
  return array;
}

DType Capsules::dtype_of(std::string_view name, const nb::ndarray<>& array) {
  using Code = nb::dlpack::dtype_code;
  constexpr int kE4m3Code = 10;  // kDLFloat8_e4m3fn, which nanobind does not name
  const auto code = static_cast<Code>(array.dtype().code);
  const int bits = array.dtype().bits;
  if (code == Code::Float && bits <= 32 && bits >= 16) return bits == 16 ? DType::f16 : DType::f32;
  if (code == Code::Bfloat && bits == 16) return DType::bf16;
  if (code == Code::Int && bits >= 32) return bits == 32 ? DType::i32 : DType::i64;
  if (code == Code::Int && bits == 8) return DType::i8;
  if (array.dtype().code == kE4m3Code) return DType::e4m3;
  if (code == Code::Bool) return DType::boolean;
  refuse("{}: expected the type f16, bf16, f32, e4m3, bool, i8, i32 or i64, found {} of {} bits",
         name, code == Code::Float ? "a float" : "another kind", bits);
}

Arguments::Arguments(const nb::dict& entries, bool takes_host_memory)
    : capsules(takes_host_memory) {
  for (const auto [key, entry] : entries) {
    const auto name = nb::cast<std::string_view>(key);
    const nb::handle value = entry;
    if (value.is_none() || set_option(call, name, value)) continue;
    if (const auto prefix = name.find(runtime::kNamedPrefix); prefix != std::string_view::npos) {
      const std::string own(name.substr(prefix + runtime::kNamedPrefix.size()));
      if (name.starts_with(kGradientPrefix)) {
        gradients.tensors.push_back({own, capsules.view<Output>(own, value)});
      } else {
        call.functions.tensors.push_back({own, capsules.view<Input>(own, value)});
      }
      continue;
    }
    runtime::for_each_tensor(call, gradients,
                             [&]<class Tensor>(std::string_view own_name, Tensor& tensor) {
                               if (own_name == name) tensor = capsules.view<Tensor>(name, value);
                             });
  }
}

}  // namespace attnjit::python
