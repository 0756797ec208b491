#include "cache/entry.hpp"

#include <bit>
#include <cstdint>
#include <cstring>

namespace attnjit::cache {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 8> kMagic{'a', 't', 't', 'n', 'j', 'i', 't', '\n'};
constexpr std::uint32_t kFormatVersion = 1;

struct Preamble {
  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t header_bytes;
  std::uint64_t payload_bytes;
};

template <std::size_t kSize>
std::string_view view(const std::array<char, kSize>& bytes) {
  return {bytes.data(), kSize};
}

}  // namespace

std::string Entry::text(const char* name) const {
  const auto field = header.find(name);
  return field != header.end() && field->is_string() ? field->get<std::string>() : "";
}

std::string encode(const Key& key, const Entry& entry) {
  const std::string header = entry.header.dump();
  const Preamble preamble{kMagic, kFormatVersion, static_cast<std::uint32_t>(header.size()),
                          entry.payload.size()};
  std::string bytes(view(std::bit_cast<std::array<char, sizeof preamble>>(preamble)));
  bytes.append(key.bytes()).append(header).append(entry.payload);
  return bytes.append(view(digest_of(bytes)));
}

std::optional<Entry> decode(const Key& key, std::string_view bytes) {
  if (bytes.size() < sizeof(Preamble) + key.bytes().size() + sizeof(Digest)) return std::nullopt;
  const std::string_view checked = bytes.substr(0, bytes.size() - sizeof(Digest));
  if (!bytes.ends_with(view(digest_of(checked)))) return std::nullopt;

  Preamble preamble{};
  std::memcpy(&preamble, checked.data(), sizeof preamble);
  const std::string_view stored_key = checked.substr(sizeof preamble, key.bytes().size());
  const std::string_view body = checked.substr(sizeof preamble + stored_key.size());
  if (preamble.magic != kMagic || preamble.version != kFormatVersion || stored_key != key.bytes() ||
      preamble.header_bytes > body.size() ||
      preamble.payload_bytes != body.size() - preamble.header_bytes) {
    return std::nullopt;
  }
  auto header = nlohmann::json::parse(body.substr(0, preamble.header_bytes), nullptr, false);
  if (!header.is_object()) return std::nullopt;
  return Entry{std::move(header), std::string(body.substr(preamble.header_bytes))};
}

}  // namespace attnjit::cache
