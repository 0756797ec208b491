#include "python/arguments.hpp"

#include <fmt/ranges.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <tuple>

#include "runtime/call/options.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::python {
namespace {

using runtime::refuse;

[[noreturn]] void refuse_type(std::string_view name, nb::handle given, std::string_view expected) {
  const std::string found =
      PyCapsule_CheckExact(given.ptr()) ? "a tensor" : nb::repr(given).c_str();
  throw nb::type_error(fmt::format("{}: expected {}, found {:.80}", name, expected, found).c_str());
}

[[noreturn]] void refuse_name(std::string_view name) {
  throw nb::type_error(
      fmt::format("unknown argument '{:.80}' for attnjit {}", name, ATTNJIT_VERSION).c_str());
}

template <class Value>
[[gnu::noinline]] Value converted(std::string_view name, nb::handle given, const char* expected) {
  Value result{};
  if (!nb::try_cast(given, result)) refuse_type(name, given, expected);
  return result;
}

using Words = std::span<const std::string_view>;
using Pair = std::pair<std::int64_t, std::int64_t>;

[[gnu::noinline]] Pair converted_pair(std::string_view name, nb::handle given, Words parts,
                                      bool one_serves_both) {
  if (Pair pair; nb::try_cast(given, pair)) return pair;
  refuse_type(name, given,
              fmt::format("{}a pair of integers ({})", one_serves_both ? "an integer, or " : "",
                          fmt::join(parts, ", ")));
}

[[gnu::noinline]] std::size_t index_of_word(std::string_view name, nb::handle given, Words words) {
  if (std::string_view text; nb::try_cast(given, text)) {
    for (std::size_t i = 0; i < words.size(); ++i) {
      if (words[i] == text) return i;
    }
  }
  refuse("{}: expected None, '{}' or '{}', found {:.80}", name,
         fmt::join(words.first(words.size() - 1), "', '"), words.back(), nb::repr(given).c_str());
}

// One for each type of option. Shape checks the ranges. They hand the functions above a row's parts
// and never the row, which each call would otherwise have to make.

void convert(const runtime::FlagOption& option, nb::handle given, bool& value) {
  value = converted<bool>(option.python_name, given, "True or False");
}

void convert(const runtime::IntegerOption& option, nb::handle given, std::int64_t& value) {
  value = converted<std::int64_t>(option.python_name, given, "an integer");
}

void convert(const runtime::RealOption& option, nb::handle given, std::optional<float>& value) {
  value = converted<float>(option.python_name, given, "a number");
}

void convert(const runtime::RateOption& option, nb::handle given, float& value) {
  value = runtime::dropout_rate_of(converted<double>(option.python_name, given, "a number"));
}

void convert(const runtime::PairOption& option, nb::handle given,
             const runtime::PairValue<std::int64_t>& pair) {
  std::tie(pair.first, pair.second) =
      converted_pair(option.python_name, given, option.words, option.one_serves_both);
}

template <class Enum>
void convert(const runtime::ChoiceOption& option, nb::handle given, Enum& value) {
  runtime::choose(value, index_of_word(option.python_name, given, option.words));
}

// It comes as a flag, since an operator's arguments cannot hold a dtype. An output has its own.
void convert(const runtime::OutDtypeOption& /*option*/, nb::handle /*given*/, Attention& call) {
  if (!runtime::is_present(call.out)) call.out.dtype = DType::f32;
}

void convert(const runtime::CodeOption& option, nb::handle given, std::string& code) {
  code = converted<std::string_view>(option.python_name, given, "text");
}

void convert(const runtime::FamilyOption& option, nb::handle given, std::string_view& name) {
  name = converted<std::string_view>(option.python_name, given, "a name such as 'portable'");
}

// Flattened, the search is a chain of comparisons with constants.
[[gnu::flatten]] bool set_option(Attention& call, std::string_view name, nb::handle given) {
  bool found = false;
  runtime::for_each_option(call, [&](const auto& option, auto&& value) {
    if (found || name != option.python_name) return;
    convert(option, given, value);
    found = true;
  });
  return found;
}

NamedScalar scalar_of(std::string_view name, nb::handle given) {
  if (PyIndex_Check(given.ptr()) == 0)
    return {std::string(name), converted<double>(name, given, "a number")};
  return {std::string(name), converted<std::int64_t>(name, given, "an int of 32 bits, or a float")};
}

bool remove_prefix(std::string_view& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return true;
}

// Whatever is not a tensor. Returns false for any other name.
bool set_value(Attention& call, std::string_view name, nb::handle given) {
  if (set_option(call, name, given)) return true;
  if (name == "schedule") {
    call.schedule = converted<std::string_view>(name, given, "text such as 'stages=2'");
  } else if (name == "f16_out") {
    if (!runtime::is_present(call.out)) call.out.dtype = DType::f16;
  } else if (name == "dropout_state") {
    std::tie(call.dropout.seed, call.dropout.offset) =
        converted<std::pair<std::uint64_t, std::uint64_t>>(
            name, given, "a tensor, or a pair (seed, offset) of integers from 0 to below 2^64");
  } else if (remove_prefix(name, "scalars.")) {
    call.functions.scalars.push_back(scalar_of(name, given));
  } else {
    return false;
  }
  return true;
}

template <class Tensor>
[[gnu::noinline]] void convert_tensor(Capsules& capsules, std::string_view name, nb::handle given,
                                      Tensor& tensor) {
  tensor = capsules.view<Tensor>(name, given);
}

[[gnu::flatten]] bool set_own_tensor(Arguments& arguments, std::string_view name,
                                     nb::handle given) {
  bool found = false;
  const auto set = [&](std::string_view own_name, auto& tensor) {
    if (found || own_name != name) return;
    convert_tensor(arguments.capsules, name, given, tensor);
    found = true;
  };
  runtime::for_each_tensor(arguments.call, arguments.gradients, set);
  if (!found) runtime::for_each_tensor(arguments.tangents, set);
  return found;
}

// The call's own, or one that its functions read. Returns false for any other name.
bool set_tensor(Arguments& arguments, std::string_view name, nb::handle given) {
  Capsules& capsules = arguments.capsules;
  if (remove_prefix(name, runtime::kNamedPrefix)) {
    arguments.call.functions.tensors.push_back(
        {std::string(name), capsules.view<Input>(name, given)});
    return true;
  }
  if (std::string_view own = name;
      remove_prefix(own, "grad_") && remove_prefix(own, runtime::kNamedPrefix)) {
    arguments.gradients.tensors.push_back({std::string(own), capsules.view<Output>(own, given)});
    return true;
  }
  return set_own_tensor(arguments, name, given);
}

template <class Matrices>
void put_heads_last(Matrices& x) {
  for (Dims* const dims : {&x.q.sizes, &x.q.strides, &x.k.sizes, &x.k.strides, &x.v.sizes,
                           &x.v.strides, &x.out.sizes, &x.out.strides}) {
    if (dims->size() == 4) std::swap((*dims)[1], (*dims)[2]);
  }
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
  constexpr int kE5m2Code = 12;
  const auto code = static_cast<Code>(array.dtype().code);
  const int bits = array.dtype().bits;
  if (code == Code::Float && bits <= 32 && bits >= 16) return bits == 16 ? DType::f16 : DType::f32;
  if (code == Code::Bfloat && bits == 16) return DType::bf16;
  if (code == Code::Int && bits >= 32) return bits == 32 ? DType::i32 : DType::i64;
  if (code == Code::Int && bits == 8) return DType::i8;
  if (array.dtype().code == kE4m3Code) return DType::e4m3;
  if (array.dtype().code == kE5m2Code) return DType::e5m2;
  if (code == Code::Bool) return DType::boolean;
  refuse(
      "{}: expected the type f16, bf16, f32, e4m3, e5m2, bool, i8, i32 or i64, found {} of {} bits",
      name, code == Code::Float ? "a float" : "another kind", bits);
}

Arguments::Arguments(const nb::dict& given, bool takes_host_memory) : capsules(takes_host_memory) {
  call.out.dtype = DType::bf16;  // which counts for q in e4m3, if there is no output
  bool has_heads_first = false;
  for (const auto [key, value] : given) {
    if (value.is_none()) continue;
    const auto name = nb::cast<std::string_view>(key);
    if (name == "heads_first") {
      has_heads_first = true;
      continue;
    }
    // The less likely search comes second, to tell a wrong type from an unknown name.
    const bool is_known = PyCapsule_CheckExact(value.ptr())
                              ? set_tensor(*this, name, value) || set_value(call, name, value)
                              : set_value(call, name, value) || set_tensor(*this, name, value);
    if (!is_known) refuse_name(name);
  }
  if (!has_heads_first) return;
  put_heads_last(call);
  put_heads_last(gradients);
  put_heads_last(tangents);
}

AppendArguments::AppendArguments(const nb::dict& given) {
  for (const auto [key, value] : given) {
    const auto name = nb::cast<std::string_view>(key);
    bool is_known = name == "rotary_interleaved";
    if (is_known) call.rotary_interleaved = converted<bool>(name, value, "True or False");
    runtime::for_each_tensor(call, [&, &value = value](std::string_view own_name, auto& tensor) {
      if (is_known || own_name != name) return;
      convert_tensor(capsules, name, value, tensor);
      is_known = true;
    });
    if (!is_known) refuse_name(name);
  }
}

nb::dict option_samples() {
  nb::dict samples;
  const Attention call;
  runtime::for_each_option(call, [&](const auto& option, const auto& /*value*/) {
    samples[nb::cast(option.name)] = option.sample;
  });
  return samples;
}

}  // namespace attnjit::python
