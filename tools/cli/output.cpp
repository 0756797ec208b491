#include "tools/cli/output.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "cache/files.hpp"

namespace attnjit::cli {

namespace fs = std::filesystem;

namespace {

// Further lines, which a function's text may have, stay in their column.
void print_field(std::string_view label, std::string text) {
  std::erase(text, '\r');
  std::istringstream lines(text);
  std::string line;
  std::getline(lines, line);
  fmt::print("{:<18} {}\n", label, line);
  while (std::getline(lines, line)) fmt::print("{:<20} {}\n", "", line);
}

}  // namespace

void print_report(const Report& report, bool json) {
  if (json) return fmt::print("{}\n", runtime::json_text(report, 2));
  for (const auto& [name, value] : report.items()) {
    std::string label = name;
    std::replace(label.begin(), label.end(), '_', ' ');
    for (const Report& item : value.is_array() ? value : Report::array({value})) {
      print_field(label, item.is_string()         ? item.get<std::string>()
                         : item.is_number_float() ? fmt::format("{:.5g}", item.get<double>())
                                                  : runtime::json_text(item));
    }
  }
}

void refuse_to_replace(const std::string& input, const std::string& output) {
  if (std::error_code absent; std::filesystem::equivalent(input, output, absent))
    throw std::invalid_argument("the output would replace the input, " + input);
}

void check_output_path(const std::string& path) {
  if (path.empty() || fs::is_directory(path)) {
    throw std::invalid_argument(
        fmt::format("expected the name of a file to write, found '{}'", path));
  }
  if (const fs::path folder = fs::absolute(path).parent_path(); !fs::is_directory(folder)) {
    throw std::invalid_argument(
        fmt::format("cannot write {}: there is no directory {}", path, folder.string()));
  }
}

void write_output(const std::string& path, std::string_view bytes) {
  const fs::path name = path == "-" ? "/dev/stdout" : path;
  if (const fs::path file = cache::file_behind(name); !file.empty())
    return cache::replace_file(file, bytes);
  std::ofstream stream(name, std::ios::binary | std::ios::app);
  if (!stream.write(bytes.data(), static_cast<std::streamsize>(bytes.size())).flush()) {
    throw std::runtime_error("cannot write " + path);
  }
}

}  // namespace attnjit::cli
