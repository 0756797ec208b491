// The public results in JSON, as C, Python and the command give them.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "attnjit/cache.hpp"
#include "attnjit/tuning.hpp"

namespace attnjit::runtime {

using Report = nlohmann::ordered_json;

Report report_of(const std::vector<FamilyReasons>& families);
Report report_of(const Explanation& explanation);
Report report_of(const MaskPicture& picture);
Report report_of(const TriedSchedule& tried);
Report report_of(const KernelTuning& tuning);
Report report_of(const Warming& warming);
Report report_of(const CachedKernel& kernel);
Report report_of(const Removal& removal);

template <class Item>
Report report_of(const std::vector<Item>& items) {
  Report list = Report::array();
  for (const Item& item : items) list.push_back(report_of(item));
  return list;
}

// Bytes that are not UTF-8, as a path may have, are replaced.
std::string json_text(const Report& report, int indent = -1);

}  // namespace attnjit::runtime
