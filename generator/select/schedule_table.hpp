// Measured schedules, by GPU, variant and length. The shipped table and a user's tuning file share
// this format, which docs/tuning.md describes.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "generator/select/generate.hpp"
#include "generator/text/document.hpp"

namespace attnjit::generator {

struct TableEntry {
  std::string gpu;
  Variant variant;
  std::int64_t shortest = 0;
  std::int64_t longest = 0;
  std::string family;
  std::string schedule;

  [[nodiscard]] bool serves(const Variant& wanted, int bucket) const;
};

void to_json(nlohmann::json& json, const TableEntry& entry);

class ScheduleTable {
 public:
  // Blank text is an empty table. Throws std::invalid_argument if the text is no table at all.
  explicit ScheduleTable(std::string_view text = {});

  [[nodiscard]] const std::vector<TableEntry>& entries() const { return entries_; }

  // Why each entry that this release cannot use is ignored. The text keeps them all the same.
  [[nodiscard]] const std::vector<std::string>& faults() const { return faults_; }

  // Each item is an entry, with any further fields. It replaces one for the same GPU, variant and
  // lengths, and inherits what the user added to that: comments, and fields of their own.
  void add(const nlohmann::json& items, const std::vector<std::string>& comments = {});
  void add(const ScheduleTable& other) {
    add(other.document_.at("entries"), other.comments_.of_items);
  }

  [[nodiscard]] std::string text() const;

 private:
  void read_entries();

  nlohmann::json document_;
  Comments comments_;
  std::vector<TableEntry> entries_;
  std::vector<std::string> faults_;
};

const ScheduleTable& shipped_table();

// The caller's schedule, else the user's tuning for this GPU, else the shipped table's, else the
// family's default. An empty `gpu` stands for any of the variant's architecture.
Kernel choose_kernel(const Variant& variant, int bucket, const Overrides& overrides,
                     std::string_view gpu, const ScheduleTable& tuning);

}  // namespace attnjit::generator
