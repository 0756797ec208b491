// The stored form of an entry. Numbers are little-endian.
//
//   8 bytes   "attnjit\n"
//   4 bytes   format version, 1
//   4 bytes   length of the header
//   8 bytes   length of the payload
//   16 bytes  key
//   header    a JSON object
//   payload
//   16 bytes  XXH3-128 of all the bytes before
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "cache/key.hpp"

namespace attnjit::cache {

// NOLINTNEXTLINE(bugprone-exception-escape): the json destructor allocates
struct Entry {
  nlohmann::json header;
  std::string payload;

  // Empty unless the header has text by that name.
  [[nodiscard]] std::string text(const char* name) const;
};

std::string encode(const Key& key, const Entry& entry);

// Empty unless the bytes are one whole, undamaged entry for this key.
std::optional<Entry> decode(const Key& key, std::string_view bytes);

}  // namespace attnjit::cache
