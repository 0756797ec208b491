// The files of templates/, and schedules.json. cmake/EmbedFiles.cmake writes the definitions.
#pragma once

#include <span>
#include <string_view>

namespace attnjit::generator {

struct EmbeddedTemplate {
  std::string_view path;  // relative to templates/
  std::string_view text;
};

std::span<const EmbeddedTemplate> embedded_templates();

std::string_view embedded_schedules();

}  // namespace attnjit::generator
