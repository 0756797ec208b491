#include "generator/select/schedule_table.hpp"

#include <map>
#include <stdexcept>

#include "generator/emit/embedded_files.hpp"
#include "generator/select/families.hpp"
#include "generator/select/schedule_text.hpp"
#include "generator/spec/buckets.hpp"

namespace attnjit::generator {
namespace {

using nlohmann::json;

TableEntry entry_of(const json& item) {
  const json& lengths = item.at("lengths");
  return {.gpu = item.at("gpu"),
          .variant = item.at("variant"),
          .shortest = lengths.at(0),
          .longest = lengths.at(1).is_null() ? kAnyLength : lengths.at(1).get<std::int64_t>(),
          .family = item.at("family"),
          .schedule = item.at("schedule")};
}

void require_usable(const TableEntry& entry) {
  if (entry.family.empty() || !names_pass(entry.schedule, entry.variant.pass))
    throw std::invalid_argument("expected a family, and a schedule for the variant's pass");
  for (int bucket = 0; bucket < bucket_count(); ++bucket) {
    if (entry.serves(entry.variant, bucket))
      choose_schedule(entry.variant, bucket, {entry.family, entry.schedule});
  }
}

// Items that cannot be read replace only their like.
std::string key_of(const json& item) {
  try {
    const TableEntry entry = entry_of(item);
    return fmt::format("{} {} {} {:20} {:20}{}", entry.gpu, entry.variant.architecture,
                       entry_point_of(entry.variant), entry.shortest, entry.longest,
                       entry.variant.functions ? json(entry.variant.functions).dump() : "");
  } catch (const std::exception&) {
    return "~" + item.dump();
  }
}

// Any schedule that serves a call without these serves it with them, so an entry need not have
// them.
constexpr Features kRefinements{Feature::f32_out, Feature::additive_mask, Feature::few_tiles};

// Of several that apply, the last; but one that was tuned with more of those keeps its place.
const TableEntry* find(const ScheduleTable& table, const Variant& variant, int bucket,
                       std::string_view family, std::string_view gpu) {
  const TableEntry* found = nullptr;
  for (const TableEntry& entry : table.entries()) {
    if (entry.serves(variant, bucket) && (family.empty() || family == entry.family) &&
        (gpu.empty() || gpu == entry.gpu) &&
        (found == nullptr ||
         !(found->variant.features - entry.variant.features).has_any(kRefinements))) {
      found = &entry;
    }
  }
  return found;
}

}  // namespace

bool TableEntry::serves(const Variant& wanted, int bucket) const {
  const Family& own = family_named(family);
  // An entry that ignored `invariant` could move a call to a family that does not honour it. One
  // that was tuned on a plain step must not take mixed ones from the family that is made for them.
  const Family* const first = family_for(wanted, "");
  const Features ignored = Features{Feature::serving, Feature::values_in_keys} - own.supports -
                           (first != nullptr ? first->shape_class : Features());
  const Features indifferent = own.indifferent_to | ignored;
  Variant like = wanted;
  like.features = (wanted.features - indifferent) | (variant.features & indifferent);
  like.features = like.features - (kRefinements - variant.features);
  return variant == like && shortest <= longest_in(bucket) && longest_in(bucket) <= longest;
}

void to_json(json& item, const TableEntry& entry) {
  item = {{"gpu", entry.gpu},
          {"variant", entry.variant},
          {"lengths", {entry.shortest, entry.longest == kAnyLength ? json() : json(entry.longest)}},
          {"family", entry.family},
          {"schedule", entry.schedule}};
}

ScheduleTable::ScheduleTable(std::string_view text)
    : document_(text.find_first_not_of(" \t\r\n") == std::string_view::npos
                    ? json{{"version", kDocumentVersion}, {"entries", json::array()}}
                    : parse_document(text, "entries")),
      comments_(comments_in(text, "entries", document_["entries"].size())) {
  read_entries();
}

void ScheduleTable::read_entries() {
  entries_.clear();
  faults_.clear();
  for (const json& item : document_["entries"]) {
    try {
      TableEntry entry = entry_of(item);
      require_usable(entry);
      entries_.push_back(std::move(entry));
    } catch (const std::exception& error) {
      faults_.push_back(fmt::format("entry {}: {:.300}", entries_.size() + faults_.size() + 1,
                                    message_of(error)));
    }
  }
}

void ScheduleTable::add(const json& items, const std::vector<std::string>& comments) {
  std::map<std::string, std::pair<json, std::string>> sorted;
  const auto take = [&](const json& list, const std::vector<std::string>& remarks) {
    for (std::size_t i = 0; i < list.size(); ++i) {
      auto& [item, remark] = sorted[key_of(list[i])];
      if (item.is_object()) {
        item.erase("measured");
        item.update(list[i]);
      } else {
        item = list[i];
      }
      // Merging a file twice must not repeat its comments.
      if (i < remarks.size() && remark.find(remarks[i]) == std::string::npos) remark += remarks[i];
    }
  };
  json& own = document_["entries"];
  take(own, comments_.of_items);
  take(items, comments);
  own.clear();
  comments_.of_items.clear();
  for (auto& [key, commented] : sorted) {
    own.push_back(std::move(commented.first));
    comments_.of_items.push_back(std::move(commented.second));
  }
  read_entries();
}

std::string ScheduleTable::text() const { return document_text(document_, "entries", comments_); }

const ScheduleTable& shipped_table() {
  static const auto& table = *new ScheduleTable(embedded_schedules());
  return table;
}

Kernel choose_kernel(const Variant& variant, int bucket, const Overrides& overrides,
                     std::string_view gpu, const ScheduleTable& tuning) {
  // A caller's changes apply to the default, so that no file can make them stop fitting.
  const bool is_given = !is_helper(variant.pass) && names_pass(overrides.schedule, variant.pass);
  Kernel kernel = generate(variant, bucket, overrides);
  if (is_given) kernel.schedule_source = "caller";
  if (is_given || is_helper(variant.pass)) return kernel;

  const TableEntry* const tuned = find(tuning, variant, bucket, overrides.family, gpu);
  const TableEntry* entry = tuned;
  for (const std::string_view on : {gpu, std::string_view()}) {
    // The shipped entries were tuned on calls that fill the GPU.
    if (entry == nullptr && !variant.has(Feature::few_tiles))
      entry = find(shipped_table(), variant, bucket, overrides.family, on);
  }
  if (entry == nullptr) return kernel;
  kernel = generate(variant, bucket, {entry->family, entry->schedule});
  kernel.schedule_source = tuned != nullptr ? "tuning" : "table";
  return kernel;
}

}  // namespace attnjit::generator
