#include "runtime/tuner/saved_timings.hpp"

#include "cache/files.hpp"
#include "cache/key.hpp"
#include "generator/text/document.hpp"
#include "runtime/support/user_file.hpp"

namespace attnjit::runtime {

SavedTimings::SavedTimings(const std::filesystem::path& tuning_file, std::string_view call)
    : file_(fmt::format("{}.{:.16}.progress", tuning_file.string(), cache::Key{call}.hex())) {
  try {
    const nlohmann::json document = generator::parse_document(read_user_file(file_), "timings");
    for (const nlohmann::json& timing : document["timings"])
      timings_[timing.at(0).get<std::string>()] = timing.at(1).get<double>();
  } catch (const std::exception&) {
    timings_.clear();
  }
}

std::optional<double> SavedTimings::find(const std::string& kernel) const {
  const auto found = timings_.find(kernel);
  return found != timings_.end() ? std::optional(found->second) : std::nullopt;
}

void SavedTimings::save(const std::string& kernel, double microseconds) {
  timings_[kernel] = microseconds;
  nlohmann::json document{{"version", generator::kDocumentVersion}};
  for (const auto& [key, time] : timings_)
    document["timings"].push_back(nlohmann::json::array({key, time}));
  cache::replace_file(file_, generator::document_text(document, "timings"));
}

void SavedTimings::discard() const {
  std::error_code ignored;
  std::filesystem::remove(file_, ignored);
}

}  // namespace attnjit::runtime
