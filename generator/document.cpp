#include "generator/document.hpp"

#include <fmt/format.h>

#include <set>
#include <stdexcept>
#include <vector>

namespace attnjit::generator {
namespace {

using nlohmann::json;

// The parser would keep the last of two equal names, and copying a deep value overflows the stack.
void check_structure(std::string_view text) {
  using Event = json::parse_event_t;
  constexpr int kDeepest = 16;
  std::vector<std::set<std::string>> names;
  const json skeleton = json::parse(text, [&](int depth, Event event, json& value) {
    if (depth > kDeepest)
      throw std::invalid_argument(fmt::format("expected {} levels of nesting at most", kDeepest));
    if (event == Event::object_start) names.emplace_back();
    if (event == Event::object_end) names.pop_back();
    if (event == Event::key && !names.back().insert(value.get<std::string>()).second)
      throw std::invalid_argument(fmt::format("found {:.80} twice in one object", value.dump()));
    // Keeping the items would make the parser scan their list again after each.
    return event != Event::object_end && event != Event::array_end && event != Event::value;
  });
}

json parse_strictly(std::string_view text) {
  try {
    check_structure(text);
    return json::parse(text);
  } catch (const json::exception& error) {
    throw std::invalid_argument(fmt::format("expected JSON in UTF-8: {:.200}", message_of(error)));
  }
}

}  // namespace

json parse_document(std::string_view text, const std::string& list) {
  json document = parse_strictly(text);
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
