#include "generator/emit/source_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "generator/emit/embedded_files.hpp"

namespace attnjit::generator {
namespace {

const EmbeddedTemplate& find_template(std::string_view path) {
  for (const EmbeddedTemplate& file : embedded_templates()) {
    if (file.path == path) return file;
  }
  throw std::logic_error(fmt::format("no template is called {}", path));
}

}  // namespace

void SourceText::write(std::string_view name, std::string_view text) {
  text_ += fmt::format("#line 1 \"{}\"\n", name);
  text_ += text;
}

void SourceText::include(std::string_view path) {
  constexpr std::string_view kInclude = "#include \"";
  const EmbeddedTemplate& file = find_template(path);
  if (!included_.insert(file.path).second) return;

  // Directives become empty lines, which keeps the line numbers those of the file.
  std::string body;
  for (std::string_view rest = file.text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (line.starts_with(kInclude)) {
      include(line.substr(kInclude.size(), line.rfind('"') - kInclude.size()));
    } else if (!line.starts_with("#pragma once")) {
      body += line;
    }
    body += '\n';
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  write(file.path, body);
}

}  // namespace attnjit::generator
