#include "runtime/deploy/recording.hpp"

#include <algorithm>
#include <cmath>
#include <variant>

#include "generator/text/document.hpp"
#include "runtime/deploy/manifest.hpp"
#include "runtime/deploy/option_fields.hpp"
#include "runtime/plan/cache_settings.hpp"
#include "runtime/plan/manifest_entry.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/plan/variant_of.hpp"
#include "runtime/support/once_map.hpp"
#include "runtime/support/process.hpp"
#include "runtime/support/user_file.hpp"

namespace attnjit::runtime {
namespace {

using generator::Stage;

struct RecordedCall {
  const std::filesystem::path* file;
  generator::Variant variant;
  Stage stage;
  bool batch_invariant;
  std::string family;
  std::string schedule;

  bool operator==(const RecordedCall&) const = default;
};

bool covers(const CallDescription& listed, const Plan& plan, bool batch_invariant, Stage stage) {
  if (listed.is_append || listed.options.batch_invariant != batch_invariant ||
      !listed.stages().has(stage))
    return false;
  const generator::Variant variant =
      variant_of(Shape(listed.call()), plan.variant.architecture, listed.layout);
  // Variants show invariance only at some lengths, and the two calls agree on it.
  const auto kind_of = [](nlohmann::json entry) {
    entry.erase("batch_invariant");
    return entry;
  };
  return listed.lengths == LengthRange() && !listed.sequences &&
         kind_of(manifest_entry(variant, {listed.options.family, listed.schedule}, stage)) ==
             kind_of(manifest_entry(plan.variant, plan.overrides, stage));
}

// A window's width, say, decides how much work a mask function leaves.
void add_function_values(nlohmann::json& entry, const Functions& functions) {
  for (const auto& [name, tensor] : functions.tensors) {
    std::vector<std::int64_t> shape;
    for (const std::int64_t size : tensor.sizes) shape.push_back(std::max<std::int64_t>(size, 1));
    entry["tensors"][name] = {{"dtype", generator::name_of(tensor.dtype)}, {"shape", shape}};
  }
  for (const auto& [name, value] : functions.scalars) {
    if (const auto* const whole = std::get_if<std::int64_t>(&value)) {
      entry["scalars"][name] = *whole;
    } else {
      const double real = std::get<double>(value);
      // JSON has only finite numbers, and any float gives the same kernels.
      entry["scalars"][name] = std::isfinite(static_cast<float>(real)) ? real : 0.5;
    }
  }
}

// The sizes matter only to the tuner. A packed batch counts as one of its mean lengths.
nlohmann::json entry_of(const Attention& call, const Shape& shape, const Plan& plan, Stage stage) {
  const auto count = [](std::int64_t size) { return std::max<std::int64_t>(size, 1); };
  nlohmann::json entry = entry_without_values(plan.variant, plan.overrides, stage);
  entry["batch"] = count(shape.sequences * shape.groups);
  entry["heads"] = count(shape.group_heads);
  if (shape.group_key_heads != shape.group_heads) entry["kv_heads"] = shape.group_key_heads;
  entry["queries"] = count(shape.mean_queries());
  entry["keys"] = count(shape.mean_keys());
  if (shape.page_size > 0) entry["page_size"] = shape.page_size;
  write_options(call, entry);
  add_function_values(entry, call.functions);
  return entry;
}

template <class Covers>
void add_to_manifest(const std::filesystem::path& file, const nlohmann::json& entry,
                     Covers is_covered_by) {
  update_user_file(file, [&] {
    std::string text = std::filesystem::exists(file) ? read_user_file(file) : "";
    if (text.empty())
      text = fmt::format(R"({{"version": {}, "calls": []}})", generator::kDocumentVersion);
    for (const CallDescription& listed : parse_manifest(text)) {
      if (is_covered_by(listed)) return text;
    }
    nlohmann::json document = generator::parse_document(text, "calls");
    const auto comments = generator::comments_in(text, "calls", document["calls"].size());
    document["calls"].push_back(entry);
    text = generator::document_text(document, "calls", comments);
    parse_manifest(text);  // the file must stay one that opens
    return text;
  });
}

// Calls record() the first time that this process meets the kind.
template <class Record>
void record_once(const RecordedCall& kind, Record record) {
  static OnceMap<RecordedCall, std::monostate> recorded;
  recorded.get(kind, [&] {
    try {
      record();
    } catch (const std::exception& error) {
      warn(fmt::format("a call is not recorded in {}: {}", kind.file->string(), error.what()));
    }
    return std::monostate();
  });
}

}  // namespace

void record_call(const Attention& call, const Shape& shape, const Plan& plan, Stage stage) {
  const std::filesystem::path& file = recorded_manifest();
  if (file.empty()) return;
  const RecordedCall kind{&file,
                          plan.variant,
                          stage,
                          shape.batch_invariant,
                          std::string(plan.overrides.family),
                          std::string(plan.overrides.schedule)};
  record_once(kind, [&] {
    // A schedule that does not fit would make the whole manifest fail to warm.
    for (const generator::StageRow& row : generator::kStageRows) {
      if (!run_with(stage).has(row.stage)) continue;
      for (const generator::Pass pass :
           passes_of(row.stage, plan.variant, every_gradient(shape), plan.overrides)) {
        static_cast<void>(plan.choose(pass));
      }
    }
    add_to_manifest(file, entry_of(call, shape, plan, stage), [&](const CallDescription& listed) {
      return covers(listed, plan, shape.batch_invariant, stage);
    });
  });
}

void record_append(const generator::Variant& variant) {
  const std::filesystem::path& file = recorded_manifest();
  if (file.empty()) return;
  record_once({&file, variant, Stage::forward, false, "", ""}, [&] {
    add_to_manifest(
        file, manifest_entry(variant, {}, Stage::forward), [&](const CallDescription& listed) {
          return listed.is_append && generator::parse_dtype(listed.dtype) == variant.dtype &&
                 listed.cache_dtype() == variant.key_dtype();
        });
  });
}

}  // namespace attnjit::runtime
