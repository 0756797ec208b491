// For libFuzzer: a reader of users' files either accepts bytes or refuses them as bad input.

#include <cstdint>
#include <stdexcept>

#include "cache/entry.hpp"
#include "generator/select/schedule_table.hpp"
#include "runtime/deploy/manifest.hpp"
#include "tools/cli/safetensors.hpp"

namespace {

using namespace attnjit;

// With the right checksum, which no mutation would find.
void read_entry(std::string_view bytes) {
  const cache::Digest digest = cache::digest_of(bytes);
  const std::string entry = std::string(bytes).append(digest.begin(), digest.end());
  cache::decode(cache::Key::from_hex(std::string(32, '0')).value(), entry);
}

void read_as(int reader, std::string_view bytes) {
  if (reader == 0) runtime::parse_manifest(bytes);
  if (reader == 1) static_cast<void>(generator::ScheduleTable(bytes).text());
  if (reader == 2) cli::parse_safetensors(bytes);
  if (reader == 3) read_entry(bytes);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    if (size > 0) read_as(data[0] % 4, {reinterpret_cast<const char*>(data) + 1, size - 1});
  } catch (const std::invalid_argument&) {
    // Any other exception is a finding.
  }
  return 0;
}
