#include "generator/document.hpp"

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
void scan(Input& input, Comments comments, Visit visit) {
  const auto on_event = [&](int depth, Event event, json& value) {
    visit(depth, event, value);
    // Keeping the items would make the parser scan their list again after each.
    return event != Event::object_end && event != Event::array_end && event != Event::value;
  };
  const json skeleton = json::parse(input, on_event, true, comments == Comments::ignored);
}

// The parser would keep the last of two equal names, and copying a deep value overflows the stack.
void check_structure(std::string_view text, Comments comments) {
  constexpr int kDeepest = 16;
  std::vector<std::set<std::string>> names;
  scan(text, comments, [&](int depth, Event event, const json& value) {
    if (depth > kDeepest)
      throw std::invalid_argument(fmt::format("expected {} levels of nesting at most", kDeepest));
    if (event == Event::object_start) names.emplace_back();
    if (event == Event::object_end) names.pop_back();
    if (event == Event::key && !names.back().insert(value.get<std::string>()).second)
      throw std::invalid_argument(fmt::format("found {:.80} twice in one object", value.dump()));
  });
}

json parse_strictly(std::string_view text, Comments comments) {
  try {
    check_structure(text, comments);
    return json::parse(text, nullptr, true, comments == Comments::ignored);
  } catch (const json::exception& error) {
    throw std::invalid_argument(fmt::format("expected JSON in UTF-8: {:.200}", message_of(error)));
  }
}

}  // namespace

json parse_document(std::string_view text, const std::string& list, Comments comments) {
  json document = parse_strictly(text, comments);
  if (!document.is_object() || !document.contains("version")) {
    throw std::invalid_argument(
        fmt::format(R"(expected {{"version": {}, "{}": [...]}})", kDocumentVersion, list));
  }
  if (const json& version = document["version"]; version != kDocumentVersion) {
    throw std::invalid_argument(
        fmt::format("expected version {}, found {:.20}; a newer attnjit may read it",
                    kDocumentVersion, version.dump()));
  }
  if (!document[list].is_array())
    throw std::invalid_argument(fmt::format("expected a list called \"{}\"", list));
  return document;
}

std::int64_t line_of(std::string_view text, const std::string& list, int item,
                     std::string_view field) {
  std::istringstream stream{std::string(text)};
  std::streamoff end = 1;  // of what the parser has read at that place
  bool in_list = false;
  int items = 0;
  scan(stream, Comments::ignored, [&](int depth, Event event, const json& value) {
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

std::string document_text(const json& document, const std::string& list) {
  const auto dump = [](const json& value) {
    return value.dump(-1, ' ', false, json::error_handler_t::replace);
  };
  std::string text = "{";
  for (const auto& [name, value] : document.items()) {
    if (name != list) text += fmt::format("{}: {}, ", dump(name), dump(value));
  }
  text += fmt::format("\"{}\": [", list);
  const char* separator = "\n";
  for (const json& item : document.at(list)) text += std::exchange(separator, ",\n") + dump(item);
  return text + "\n]}\n";
}

std::string message_of(const std::exception& error) {
  const std::string_view text = error.what();
  return std::string(text.starts_with("[json.") ? text.substr(text.find("] ") + 2) : text);
}

}  // namespace attnjit::generator
