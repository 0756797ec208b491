#include "runtime/deploy/manifest.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "attnjit/cache.hpp"
#include "generator/select/families.hpp"
#include "generator/text/document.hpp"
#include "generator/text/spelling.hpp"
#include "runtime/call/shape.hpp"
#include "runtime/deploy/json_values.hpp"
#include "runtime/deploy/manifest_fields.hpp"
#include "runtime/plan/coverage.hpp"
#include "runtime/plan/variant_of.hpp"
#include "runtime/support/user_file.hpp"

namespace attnjit::runtime {
namespace {

using nlohmann::json;
using Call = CallDescription;

constexpr std::size_t kMostCalls = 10'000;

// Each call with each of the field's values. Null leaves the default.
std::vector<Call> multiplied(const std::vector<Call>& calls, const ManifestField& field,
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

// While it works on a field, `place` has its name.
std::vector<Call> calls_of(const json& item, std::string& place) {
  expect(item.is_object(), R"(an object such as {"head_size": 64})", item);
  std::vector<Call> calls(1);
  for (const auto& [name, given] : item.items()) {
    place = name;
    if (name != "neighbourhood") calls = multiplied(calls, field_named(name), given);
  }
  // It comes last, since its lists go by the block size.
  if (const json sizes = item.value("neighbourhood", json()); !sizes.is_null()) {
    place = "neighbourhood";
    for (const char* const length : {"queries", "keys", "sequences"}) {
      if (!item.value(length, json()).is_null())
        refuse("expected no {} beside it, since its grid gives the lengths", length);
    }
    calls = multiplied(calls, field_named(place), sizes);
  }
  place.clear();
  for (const Call& call : calls) {
    static_cast<void>(Shape(call.call()));
    check_lengths(call.lengths);
  }
  return calls;
}

std::vector<Call> calls_in_cache(const std::filesystem::path& directory) {
  std::set<std::string> entries;
  for (const CachedKernel& kernel : list_cache(directory)) {
    if (!kernel.call.empty()) entries.insert(kernel.call);
  }
  if (entries.empty())
    refuse("{}: expected a manifest or a cache, found a directory with no kernels",
           directory.string());
  return parse_manifest(fmt::format(R"({{"version": {}, "calls": [{}]}})",
                                    generator::kDocumentVersion, fmt::join(entries, ",")));
}

}  // namespace

std::vector<CallDescription> parse_manifest(std::string_view bytes) {
  constexpr std::array<std::string_view, 3> kNames{"version", "name", "calls"};
  const json document = generator::parse_document(bytes, "calls");
  for (const auto& [name, value] : document.items()) {
    if (std::count(kNames.begin(), kNames.end(), name) != 0) continue;
    refuse("expected only {} at the top, found '{:.80}'{}", fmt::join(kNames, ", "), name,
           generator::suggestion(name, kNames));
  }
  std::vector<Call> calls;
  int number = 0;
  for (const json& item : document["calls"]) {
    std::string field;
    try {
      ++number;
      for (Call& call : calls_of(item, field)) calls.emplace_back(std::move(call)).number = number;
      if (calls.size() > kMostCalls) refuse("expected {} calls at most", kMostCalls);
    } catch (const std::invalid_argument& error) {
      refuse("line {}, call {}: {:.80}{}{}", generator::line_of(bytes, "calls", number, field),
             number, field, field.empty() ? "" : ": ", error.what());
    }
  }
  return calls;
}

std::vector<CallDescription> read_manifest(const std::filesystem::path& file) {
  if (std::error_code ignored; std::filesystem::is_directory(file, ignored))
    return calls_in_cache(file);
  return parse_user_file(file, parse_manifest);
}

generator::StageSet wanted_stages(const CallDescription& call, generator::StageSet for_all,
                                  generator::Architecture architecture) {
  const Attention described = call.call();
  const generator::Variant variant = variant_of(Shape(described), architecture, call.layout);
  const std::string_view forced = forced_family(described);
  generator::StageSet stages = call.stages();
  for (const generator::StageRow& row : generator::kStageRows) {
    if (for_all.has(row.stage) && family_for(variant.for_pass(row.lead), forced) != nullptr)
      stages.set(row.stage);
  }
  return stages;
}

}  // namespace attnjit::runtime
