#include "generator/text/document.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace attnjit::generator {
namespace {

using nlohmann::json;
using Event = json::parse_event_t;

// Calls visit(depth, event, value) for each event, and keeps nothing.
template <class Input, class Visit>
void scan(Input& input, Visit visit) {
  const auto on_event = [&](int depth, Event event, json& value) {
    visit(depth, event, value);
    // Keeping the items would make the parser scan their list again after each.
    return event != Event::object_end && event != Event::array_end && event != Event::value;
  };
  const json skeleton = json::parse(input, on_event, true, true);
}

// The parser would keep the last of two equal names, and copying a deep value overflows the stack.
void check_structure(std::string_view text) {
  constexpr int kDeepest = 16;
  std::vector<std::set<std::string>> names;
  scan(text, [&](int depth, Event event, const json& value) {
    if (depth > kDeepest)
      throw std::invalid_argument(fmt::format("expected {} levels of nesting at most", kDeepest));
    if (event == Event::object_start) names.emplace_back();
    if (event == Event::object_end) names.pop_back();
    if (event == Event::key && !names.back().insert(value.get<std::string>()).second)
      throw std::invalid_argument(fmt::format("found {:.80} twice in one object", value.dump()));
  });
}

json parse_strictly(std::string_view text) {
  try {
    check_structure(text);
    return json::parse(text, nullptr, true, true);
  } catch (const json::exception& error) {
    throw std::invalid_argument(fmt::format("expected JSON in UTF-8: {:.200}", message_of(error)));
  }
}

// The length of the comment, string or other character that the text starts with.
std::size_t first_piece(std::string_view text) {
  std::size_t length = 1;
  if (text.starts_with("//")) length = text.find_first_of("\r\n");
  if (text.starts_with("/*")) length = std::min(text.find("*/", 2), text.size()) + 2;
  if (text.starts_with('"')) {
    while (length < text.size() && text[length] != '"') length += text[length] == '\\' ? 2 : 1;
    ++length;
  }
  return std::min(length, text.size());
}

}  // namespace

json parse_document(std::string_view text, const std::string& list) {
  json document = parse_strictly(text);
  if (!document.is_object() || !document.contains("version")) {
    throw std::invalid_argument(
        fmt::format(R"(expected {{"version": {}, "{}": [...]}})", kDocumentVersion, list));
  }
  if (const json& version = document["version"]; version != kDocumentVersion) {
    const char* const advice = !version.is_number()         ? "; write it as a number"
                               : version > kDocumentVersion ? "; a newer attnjit may read it"
                                                            : "";
    throw std::invalid_argument(fmt::format("expected version {}, found {:.20}{}", kDocumentVersion,
                                            version.dump(), advice));
  }
  if (!document[list].is_array())
    throw std::invalid_argument(fmt::format("expected a list called \"{}\"", list));
  return document;
}

// The parser does not report comments.
Comments comments_in(std::string_view text, const std::string& list, std::size_t items) {
  Comments comments{{}, std::vector<std::string>(items), {}};
  const std::string key = json(list).dump();
  std::string_view last_string;
  std::string* outside = &comments.before_list;
  bool in_list = false;
  bool follows_comma = false;  // between two items, and still on the line of the first
  int depth = 0;
  std::size_t item = 0;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, first_piece(text));
    text.remove_prefix(piece.size());
    if (piece.starts_with('/')) {
      const std::size_t owner = follows_comma ? item - 1 : item;
      (in_list && owner < items ? comments.of_items[owner] : *outside).append(piece) += '\n';
      continue;
    }
    if (piece.starts_with('"')) last_string = piece;
    if (piece == "[" && depth == 1) in_list = last_string == key;
    if (piece == "[" || piece == "{") ++depth;
    if (piece == "]" || piece == "}") --depth;
    if (in_list && depth == 1) {
      in_list = false;
      outside = &comments.after_list;
    }
    if (piece != " " && piece != "\t") follows_comma = in_list && depth == 2 && piece == ",";
    if (follows_comma && piece == ",") ++item;
  }
  return comments;
}

std::int64_t line_of(std::string_view text, const std::string& list, int item,
                     std::string_view field) {
  std::istringstream stream{std::string(text)};
  std::streamoff end = 1;  // of what the parser has read at that place
  bool in_list = false;
  int items = 0;
  scan(stream, [&](int depth, Event event, const json& value) {
    if (depth == 1 && event == Event::key) in_list = value == list;
    const bool starts_item =
        in_list && depth == 2 && event != Event::object_end && event != Event::array_end;
    if (starts_item) ++items;
    const bool is_field =
        in_list && depth == 3 && event == Event::key && value == std::string(field);
    if (items == item && (starts_item || is_field)) end = stream.tellg();
  });
  // A number ends only with the character after it, which may be a line's end.
  return 1 + std::count(text.begin(), text.begin() + (end - 1), '\n');
}

std::string document_text(const json& document, const std::string& list, const Comments& comments) {
  const auto dump = [](const json& value) {
    return value.dump(-1, ' ', false, json::error_handler_t::replace);
  };
  std::string text = comments.before_list + "{";
  for (const auto& [name, value] : document.items()) {
    if (name != list) text += fmt::format("{}: {}, ", dump(name), dump(value));
  }
  text += fmt::format("\"{}\": [", list);
  const json& items = document.at(list);
  for (std::size_t i = 0; i < items.size(); ++i) {
    text += i == 0 ? "\n" : ",\n";
    if (i < comments.of_items.size()) text += comments.of_items[i];
    text += dump(items[i]);
  }
  return text + "\n]}\n" + comments.after_list;
}

std::string message_of(const std::exception& error) {
  const std::string_view text = error.what();
  return std::string(text.starts_with("[json.") ? text.substr(text.find("] ") + 2) : text);
}

}  // namespace attnjit::generator
