// The JSON files that users keep: an object with a version, and one list.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace attnjit::generator {

inline constexpr int kDocumentVersion = 1;

// A file that attnjit rewrites would lose its comments.
enum class Comments { refused, ignored };

// Throws std::invalid_argument with the cause, and its place if it has one.
nlohmann::json parse_document(std::string_view text, const std::string& list,
                              Comments comments = Comments::refused);

// In a document that parses: the line of an item's field, or else of the item. Both count from one.
std::int64_t line_of(std::string_view text, const std::string& list, int item,
                     std::string_view field);

// Each item of the list gets a line, so that files compare and merge well.
std::string document_text(const nlohmann::json& document, const std::string& list);

// Without the library's error code.
std::string message_of(const std::exception& error);

}  // namespace attnjit::generator
