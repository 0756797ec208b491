// The JSON files that users keep: an object with a version, and one list.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit::generator {

inline constexpr int kDocumentVersion = 1;

// Comments are passed over. Throws std::invalid_argument with the cause, and its place if it has
// one.
nlohmann::json parse_document(std::string_view text, const std::string& list);

// For a document that is written again. Each comment ends with a line break.
struct Comments {
  std::string before_list;
  std::vector<std::string> of_items;  // above each, within it or after it on its line
  std::string after_list;
};

// Of a document that parses, and whose list has so many items.
Comments comments_in(std::string_view text, const std::string& list, std::size_t items);

// In a document that parses: the line of an item's field, or else of the item. Both count from one.
std::int64_t line_of(std::string_view text, const std::string& list, int item,
                     std::string_view field);

// Each item of the list gets a line below its comments, so that files compare and merge well.
std::string document_text(const nlohmann::json& document, const std::string& list,
                          const Comments& comments = {});

// Without the library's error code.
std::string message_of(const std::exception& error);

}  // namespace attnjit::generator
