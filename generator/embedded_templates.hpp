// The files of templates/. cmake/EmbedTemplates.cmake writes the definition.
#pragma once

#include <span>
#include <string_view>

namespace attnjit::generator {

struct EmbeddedTemplate {
  std::string_view path;  // relative to templates/
  std::string_view text;
};

std::span<const EmbeddedTemplate> embedded_templates();

}  // namespace attnjit::generator
