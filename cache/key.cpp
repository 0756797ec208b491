#include "cache/key.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>

namespace attnjit::cache {
namespace {

constexpr std::string_view kDigits = "0123456789abcdef";

std::string joined(std::initializer_list<std::string_view> fields) {
  std::string text;
  for (const std::string_view field : fields) {
    text += std::to_string(field.size());
    text += ':';
    text += field;
  }
  return text;
}

}  // namespace

Digest digest_of(std::string_view bytes) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes.data(), bytes.size()));
  return std::bit_cast<Digest>(canonical);
}

Key::Key(std::initializer_list<std::string_view> fields) : digest_(digest_of(joined(fields))) {}

std::optional<Key> Key::from_hex(std::string_view text) {
  Digest digest{};
  if (text.size() != 2 * digest.size() || text.find_first_not_of(kDigits) != std::string_view::npos)
    return std::nullopt;
  for (std::size_t i = 0; i < digest.size(); ++i)
    digest[i] = static_cast<char>(16 * kDigits.find(text[2 * i]) + kDigits.find(text[2 * i + 1]));
  return Key(digest);
}

std::string Key::hex() const {
  std::string text;
  for (const char byte : digest_) {
    text += kDigits[static_cast<unsigned char>(byte) / 16];
    text += kDigits[static_cast<unsigned char>(byte) % 16];
  }
  return text;
}

}  // namespace attnjit::cache
