// What an unfinished run has measured for one call, in a file beside the tuning results.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace attnjit::runtime {

class SavedTimings {
 public:
  // `call` tells this call and GPU from any other. What cannot be read is measured again.
  SavedTimings(const std::filesystem::path& tuning_file, std::string_view call);

  // `kernel` is the key of its source.
  [[nodiscard]] std::optional<double> find(const std::string& kernel) const;
  void save(const std::string& kernel, double microseconds);

  void discard() const;

 private:
  std::filesystem::path file_;
  std::map<std::string, double> timings_;
};

}  // namespace attnjit::runtime
