#include "runtime/deploy/manifest_fields.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "generator/select/families.hpp"
#include "generator/text/spelling.hpp"
#include "runtime/call/shape.hpp"
#include "runtime/plan/manifest_entry.hpp"

namespace attnjit::runtime {
namespace {

using nlohmann::json;
using Call = CallDescription;
using Field = ManifestField;

std::int64_t whole_number(const json& value, std::int64_t least,
                          std::int64_t most = kLongestSequence) {
  // Some programs write 64 as 64.0.
  const double number = value.is_number() ? value.get<double>() : NAN;
  expect(number >= static_cast<double>(least) && number <= static_cast<double>(most) &&
             number == std::floor(number),
         fmt::format("a whole number from {} to {}", least, most), value);
  return static_cast<std::int64_t>(number);
}

float real_number(const json& value) {
  expect(value.is_number(), "a number", value);
  return value.get<float>();
}

std::string text(const json& value) {
  expect(value.is_string(), "text", value);
  return value;
}

bool flag(const json& value) {
  expect(value.is_boolean(), "true or false", value);
  return value;
}

template <auto kMember, std::int64_t kMost = kLongestSequence>
void set_count(Call& call, const json& value) {
  call.*kMember = whole_number(value, 1, kMost);
}

template <auto kMember>
void set_real(Call& call, const json& value) {
  call.options.*kMember = real_number(value);
}

template <auto kMember>
void set_bound(Call& call, const json& value) {
  call.lengths.*kMember = whole_number(value, 0);
}

// Its index. Case does not matter, and a hyphen is as good as an underscore.
std::size_t one_of(std::span<const std::string_view> words, const json& value) {
  const auto plain = [](std::string_view word) {
    std::string lower = generator::lower_case(word);
    std::replace(lower.begin(), lower.end(), '-', '_');
    return lower;
  };
  const std::string given = value.is_string() ? value.get<std::string>() : "";
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (plain(words[i]) == plain(given)) return i;
  }
  refuse("expected one of {}; found {:.80}{}", fmt::join(words, ", "), value.dump(),
         generator::suggestion(given, words));
}

void set_dtype(Call& call, const json& value) {
  call.dtype = generator::name_of(generator::parse_dtype(text(value)));
}

void set_key_dtype(Call& call, const json& value) {
  call.key_dtype = generator::name_of(generator::parse_quantised_dtype(text(value)));
}

void set_out_dtype(Call& call, const json& value) {
  call.options.out.dtype = generator::parse_out_dtype(text(value));
}

void set_dropout(Call& call, const json& value) {
  expect(value.is_number(), "a number", value);
  // Kernels do not go by the rate, so a manifest may have one too close to 1 for a call.
  const double rate = value.get<double>();
  call.options.dropout.rate = dropout_rate_of(rate < 1 ? std::min(rate, 0.5) : rate);
}

void set_causal(Call& call, const json& value) {
  constexpr std::array<std::string_view, 2> kCorners{"top-left", "bottom-right"};
  call.options.causal = one_of(kCorners, value) == 0 ? Causal::top_left : Causal::bottom_right;
}

void set_layout(Call& call, const json& value) {
  call.layout = static_cast<Layout>(one_of(kLayoutNames, value));
}

void set_family(Call& call, const json& value) {
  const std::vector<std::string_view> names = generator::family_names();
  call.family = names[one_of(names, value)];
}

void set_schedule(Call& call, const json& value) {
  constexpr std::size_t kLongestSchedule = 4096;  // each of the item's calls gets a copy
  call.schedule = text(value);
  expect(call.schedule.size() <= kLongestSchedule, "4096 characters at most", value);
}

void set_window(Call& call, const json& value) {
  expect(value.is_array() && value.size() == 2, "[left, right]", value);
  call.options.window = {whole_number(value[0], -1), whole_number(value[1], -1)};
}

void set_tensors(Call& call, const json& value) {
  for (const json& name : value) {
    const std::string_view tensor = kOptionalTensors.at(one_of(kOptionalTensors, name));
    expect(std::count(call.with.begin(), call.with.end(), tensor) == 0, "each tensor once", value);
    call.with.emplace_back(tensor);
  }
}

void set_block_size(Call& call, const json& value) {
  expect(!value.is_array() || value.size() == 2, "a size, or [queries, keys]", value);
  call.options.blocks.query_block = whole_number(value.is_array() ? value[0] : value, 1);
  call.options.blocks.key_block = whole_number(value.is_array() ? value[1] : value, 1);
}

template <auto kMember>
void set_function(Call& call, const json& value) {
  call.options.functions.*kMember = text(value);
  expect(!(call.options.functions.*kMember).empty(), "CUDA C++", value);
}

void set_named_tensors(Call& call, const json& value) {
  constexpr std::string_view kExample =
      R"(tensors such as {"table": {"dtype": "f32", "shape": [16, 512]}})";
  expect(value.is_object() && value.size() <= kernel::kMostFunctionTensors,
         fmt::format("up to {} {}", kernel::kMostFunctionTensors, kExample), value);
  for (const auto& [name, tensor] : value.items()) {
    expect(tensor.size() == 2 && tensor.contains("dtype") && tensor.contains("shape") &&
               tensor["shape"].is_array(),
           kExample, value);
    std::vector<std::int64_t> sizes;
    for (const json& size : tensor["shape"]) sizes.push_back(whole_number(size, 1, INT32_MAX));
    call.options.functions.tensors.push_back(
        {name, {nullptr, generator::parse_any_dtype(text(tensor["dtype"])), Dims(sizes)}});
  }
}

// As in C++, 30 is an int and 30.0 a float.
void set_named_scalars(Call& call, const json& value) {
  expect(value.is_object() && value.size() <= kernel::kMostFunctionScalars,
         fmt::format(R"(up to {} numbers such as {{"width": 128, "cap": 30.0}})",
                     kernel::kMostFunctionScalars),
         value);
  for (const auto& [name, number] : value.items()) {
    NamedScalar& scalar =
        call.options.functions.scalars.emplace_back(NamedScalar{name, double{real_number(number)}});
    if (number.is_number_float()) continue;
    expect(number.get<double>() == number.get<std::int32_t>(), "an int of 32 bits, or a float",
           number);
    scalar.value = number.get<std::int32_t>();
  }
}

constexpr std::array kFields{
    Field{"name", [](Call&, const json& value) { text(value); }},
    Field{"dtype", set_dtype},
    Field{"head_size", set_count<&Call::head_size, generator::kLargestSize>},
    Field{"value_size", set_count<&Call::value_size, generator::kLargestSize>},
    Field{"batch", set_count<&Call::batch>},
    Field{"sequences", set_count<&Call::sequences>},
    Field{"heads", set_count<&Call::heads>},
    Field{"kv_heads", set_count<&Call::key_heads>},
    Field{"queries", set_count<&Call::queries>},
    Field{"keys", set_count<&Call::keys>},
    Field{"page_size", set_count<&Call::page_size>},
    Field{"kv_dtype", set_key_dtype},
    Field{"out_dtype", set_out_dtype},
    Field{"splits",
          [](Call& call, const json& value) { call.options.splits = whole_number(value, 0); }},
    Field{"batch_invariant",
          [](Call& call, const json& value) { call.options.batch_invariant = flag(value); }},
    Field{"with", set_tensors, true},
    Field{"causal", set_causal},
    Field{"window", set_window, true},
    Field{"diagonal",
          [](Call& call, const json& value) {
            call.options.diagonal = whole_number(value, -kLongestSequence);
          }},
    Field{"scale", set_real<&Attention::scale>},
    Field{"softcap", set_real<&Attention::softcap>},
    Field{"masked_score", set_real<&Attention::masked_score>},
    Field{"dropout", set_dropout},
    Field{"tf32", [](Call& call, const json& value) { call.options.tf32 = flag(value); }},
    Field{"block_size", set_block_size, true},
    Field{"mask", set_function<&Functions::mask>},
    Field{"score", set_function<&Functions::score>},
    Field{"tensors", set_named_tensors},
    Field{"scalars", set_named_scalars},
    Field{"layout", set_layout},
    Field{"family", set_family},
    Field{"schedule", set_schedule},
    Field{"min_queries", set_bound<&LengthRange::min_queries>},
    Field{"max_queries", set_bound<&LengthRange::max_queries>},
    Field{"min_keys", set_bound<&LengthRange::min_keys>},
    Field{"max_keys", set_bound<&LengthRange::max_keys>},
    Field{"backward", [](Call& call, const json& value) { call.backward = flag(value); }},
};

}  // namespace

const ManifestField& field_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Field& field : kFields) {
    if (field.name == name) return field;
    names.push_back(field.name);
  }
  refuse("unknown field{}; the fields are {}", generator::suggestion(name, names),
         fmt::join(names, ", "));
}

}  // namespace attnjit::runtime
