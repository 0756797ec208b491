#include "runtime/manifest.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "generator/document.hpp"
#include "runtime/shape.hpp"
#include "runtime/user_file.hpp"

namespace attnjit::runtime {
namespace {

using nlohmann::json;
using Call = CallDescription;

constexpr std::size_t kMostCalls = 10'000;

void expect(bool holds, std::string_view expected, const json& value) {
  if (!holds) refuse("expected {}, found {:.80}", expected, value.dump());
}

std::int64_t whole_number(const json& value, std::int64_t least) {
  // Some programs write 64 as 64.0.
  const double number = value.is_number() ? value.get<double>() : NAN;
  expect(number >= static_cast<double>(least) && number <= kLongestSequence &&
             number == std::floor(number),
         fmt::format("a whole number from {} to {}", least, kLongestSequence), value);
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

template <auto kMember>
void set_count(Call& call, const json& value) {
  call.*kMember = whole_number(value, 1);
}

template <auto kMember>
void set_real(Call& call, const json& value) {
  call.options.*kMember = real_number(value);
}

void set_causal(Call& call, const json& value) {
  expect(value == "top-left" || value == "bottom-right", R"("top-left", "bottom-right" or null)",
         value);
  call.options.causal = value == "top-left" ? Causal::top_left : Causal::bottom_right;
}

void set_window(Call& call, const json& value) {
  expect(value.is_array() && value.size() == 2, "[left, right]", value);
  call.options.window = {whole_number(value[0], -1), whole_number(value[1], -1)};
}

void set_tensors(Call& call, const json& value) {
  for (const json& name : value) {
    expect(name.is_string() && std::count(kOptionalTensors.begin(), kOptionalTensors.end(),
                                          name.get<std::string>()) != 0,
           fmt::format("some of {}", fmt::join(kOptionalTensors, ", ")), name);
    call.with.push_back(name);
  }
}

struct Field {
  std::string_view name;
  void (*set)(Call&, const json&);
  bool takes_list = false;  // as one value, so that only a list of lists multiplies out
};

constexpr std::array kFields{
    Field{"name", [](Call&, const json& value) { text(value); }},
    Field{"dtype", [](Call& call, const json& value) { call.dtype = text(value); }},
    Field{"head_size", set_count<&Call::head_size>},
    Field{"value_size", set_count<&Call::value_size>},
    Field{"batch", set_count<&Call::batch>},
    Field{"sequences", set_count<&Call::sequences>},
    Field{"heads", set_count<&Call::heads>},
    Field{"kv_heads", set_count<&Call::key_heads>},
    Field{"queries", set_count<&Call::queries>},
    Field{"keys", set_count<&Call::keys>},
    Field{"with", set_tensors, true},
    Field{"causal", set_causal},
    Field{"window", set_window, true},
    Field{"scale", set_real<&Attention::scale>},
    Field{"softcap", set_real<&Attention::softcap>},
    Field{"masked_score", set_real<&Attention::masked_score>},
    Field{"dropout",
          [](Call& call, const json& value) { call.options.dropout.rate = real_number(value); }},
    Field{"tf32", [](Call& call, const json& value) { call.options.tf32 = flag(value); }},
    Field{"family", [](Call& call, const json& value) { call.family = text(value); }},
    Field{"backward", [](Call& call, const json& value) { call.backward = flag(value); }},
};

const Field& field_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Field& field : kFields) {
    if (field.name == name) return field;
    names.push_back(field.name);
  }
  refuse("unknown field; the fields are {}", fmt::join(names, ", "));
}

// Each call with each of the field's values. Null leaves the default.
std::vector<Call> multiplied(const std::vector<Call>& calls, const Field& field,
                             const json& given) {
  const auto is_list = [](const json& value) { return value.is_array(); };
  const bool multiplies =
      given.is_array() && (!field.takes_list || std::any_of(given.begin(), given.end(), is_list));
  const json values = multiplies ? given : json::array({given});
  expect(!values.empty(), "at least one value", given);
  if (calls.size() * values.size() > kMostCalls) refuse("expected {} calls at most", kMostCalls);
  std::vector<Call> product;
  for (const Call& call : calls) {
    for (const json& value : values) {
      product.push_back(call);
      if (!value.is_null()) field.set(product.back(), value);
    }
  }
  return product;
}

std::vector<Call> calls_of(const json& item) {
  expect(item.is_object(), R"(an object such as {"head_size": 64})", item);
  std::vector<Call> calls(1);
  for (const auto& [name, given] : item.items()) {
    try {
      calls = multiplied(calls, field_named(name), given);
    } catch (const std::invalid_argument& error) {
      refuse("{:.80}: {}", name, error.what());
    }
  }
  for (const Call& call : calls) static_cast<void>(Shape(call.call()));
  return calls;
}

std::vector<Call> parse_manifest(std::string_view bytes) {
  const json document = generator::parse_document(bytes, "calls");
  for (const auto& [name, value] : document.items())
    expect(name == "version" || name == "calls" || name == "name", "version, name or calls", name);
  std::vector<Call> calls;
  int number = 0;
  for (const json& item : document["calls"]) {
    try {
      ++number;
      for (Call& call : calls_of(item)) calls.push_back(std::move(call));
    } catch (const std::invalid_argument& error) {
      refuse("call {}: {}", number, error.what());
    }
    if (calls.size() > kMostCalls) refuse("expected {} calls at most", kMostCalls);
  }
  return calls;
}

}  // namespace

std::vector<CallDescription> read_manifest(const std::filesystem::path& file) {
  return parse_user_file(file, parse_manifest);
}

}  // namespace attnjit::runtime
