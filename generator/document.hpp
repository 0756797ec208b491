// The JSON files that users keep: an object with a version, and one list.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace attnjit::generator {

inline constexpr int kDocumentVersion = 1;

// Throws std::invalid_argument with the cause, and its place if it has one.
nlohmann::json parse_document(std::string_view text, const std::string& list);

// Each item of the list gets a line, so that files compare and merge well.
std::string document_text(const nlohmann::json& document, const std::string& list);

// Without the library's error code.
std::string message_of(const std::exception& error);

}  // namespace attnjit::generator
