#include "runtime/deploy/manifest_fields.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "generator/text/spelling.hpp"
#include "runtime/call/options.hpp"
#include "runtime/deploy/json_values.hpp"
#include "runtime/deploy/option_fields.hpp"
#include "runtime/grids/description.hpp"
#include "runtime/plan/manifest_entry.hpp"

namespace attnjit::runtime {
namespace {

using nlohmann::json;
using Call = CallDescription;

// One that is not in the table of options.
struct Field {
  std::string_view name;
  void (*set)(Call&, const json&);
  bool takes_list = false;
};

template <auto kMember, std::int64_t kMost = kLongestSequence>
void set_count(Call& call, const json& value) {
  call.*kMember = whole_number(value, 1, kMost);
}

template <auto kMember>
void set_bound(Call& call, const json& value) {
  call.lengths.*kMember = whole_number(value, 0, kLongestSequence);
}

template <auto kMember>
void set_flag(Call& call, const json& value) {
  call.*kMember = flag_value(value);
}

void set_dtype(Call& call, const json& value) {
  call.dtype = generator::name_of(generator::parse_dtype(text_value(value)));
}

template <auto kMember>
void set_quantised_dtype(Call& call, const json& value) {
  call.*kMember = generator::name_of(generator::parse_quantised_dtype(text_value(value)));
}

void set_layout(Call& call, const json& value) {
  call.layout = static_cast<Layout>(one_of(kLayoutNames, value));
}

void set_schedule(Call& call, const json& value) {
  constexpr std::size_t kLongestSchedule = 4096;  // each of the item's calls gets a copy
  call.schedule = text_value(value);
  expect(call.schedule.size() <= kLongestSchedule, "4096 characters at most", value);
}

void set_tensors(Call& call, const json& value) {
  for (const json& name : value) {
    const std::string_view tensor = kOptionalTensors.at(one_of(kOptionalTensors, name));
    expect(std::count(call.with.begin(), call.with.end(), tensor) == 0, "each tensor once", value);
    call.with.emplace_back(tensor);
  }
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
        {name, {nullptr, generator::parse_any_dtype(text_value(tensor["dtype"])), Dims(sizes)}});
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
    Field{"name", [](Call&, const json& value) { text_value(value); }},
    Field{"operation",
          [](Call& call, const json& value) { call.is_append = one_of(kOperations, value) == 1; }},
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
    Field{"q_dtype", set_quantised_dtype<&Call::query_dtype>},
    Field{"kv_dtype", set_quantised_dtype<&Call::key_dtype>},
    Field{"latent", set_flag<&Call::values_in_keys>},
    Field{"with", set_tensors, true},
    Field{"tensors", set_named_tensors},
    Field{"scalars", set_named_scalars},
    Field{"neighbourhood",
          [](Call& call, const json& value) { grids::add_neighbourhood(text_value(value), call); }},
    Field{"layout", set_layout},
    Field{"schedule", set_schedule},
    Field{"min_queries", set_bound<&LengthRange::min_queries>},
    Field{"max_queries", set_bound<&LengthRange::max_queries>},
    Field{"min_keys", set_bound<&LengthRange::min_keys>},
    Field{"max_keys", set_bound<&LengthRange::max_keys>},
    Field{name_of(generator::Stage::backward), set_flag<&Call::backward>},
    Field{name_of(generator::Stage::jvp), set_flag<&Call::jvp>},
    Field{name_of(generator::Stage::double_backward), set_flag<&Call::double_backward>},
};

}  // namespace

ManifestField field_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Field& field : kFields) {
    if (field.name == name) return {field.set, field.takes_list};
    names.push_back(field.name);
  }
  std::optional<ManifestField> found;
  const Attention defaults;
  for_each_option(defaults, [&]<class Row>(const Row& option, const auto& /*value*/) {
    names.push_back(option.name);
    if (option.name != name) return;
    const auto set = [own = option.name](Call& call, const json& value) {
      read_option(own, value, call.options);
    };
    found = {set, std::is_same_v<Row, PairOption>};
  });
  if (found) return *found;
  refuse("unknown field{}; the fields are {}", generator::suggestion(name, names),
         fmt::join(names, ", "));
}

}  // namespace attnjit::runtime
