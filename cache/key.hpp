// An entry's name: a 128-bit hash of everything that determines its bytes.
#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace attnjit::cache {

// XXH3-128, most significant byte first.
using Digest = std::array<char, 16>;
Digest digest_of(std::string_view bytes);

class Key {
 public:
  // Each field is hashed after its length, so that no two lists run together into one text.
  Key(std::initializer_list<std::string_view> fields);

  // Empty unless `hex` could have given the text.
  static std::optional<Key> from_hex(std::string_view text);

  [[nodiscard]] std::string_view bytes() const { return {digest_.data(), digest_.size()}; }
  [[nodiscard]] std::string hex() const;

  bool operator==(const Key&) const = default;

 private:
  explicit Key(const Digest& digest) : digest_(digest) {}

  Digest digest_;
};

}  // namespace attnjit::cache
