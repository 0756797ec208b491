#include <sys/stat.h>

#include <future>
#include <iterator>

#include "cache/disk_cache.hpp"
#include "cache/files.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scoped.hpp"

namespace attnjit::cache {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::contains;
using testing::ScopedVariable;
using testing::TemporaryDirectory;

Key key() { return {"source", "options"}; }
Entry entry() { return {{{"nvrtc", "13.0.88"}}, "cu\0bin"s}; }

std::ptrdiff_t files_in(const fs::path& directory) {
  return std::distance(fs::directory_iterator(directory), fs::directory_iterator());
}

TEST_CASE("fields cannot run together in a key", "[cache]") {
  CHECK_FALSE(Key{"ab", "c"} == Key{"a", "bc"});
  CHECK_FALSE(Key{"a", ""} == Key{"a"});
}

// Users have such files, so these bytes must open in every later release.
TEST_CASE("an entry of format version 1 opens", "[cache]") {
  const std::string stored =
      "attnjit\n"
      "\x01\x00\x00\x00\x13\x00\x00\x00\x06\x00\x00\x00\x00\x00\x00\x00"
      "\xaf\x30\x29\xa6\x33\x8b\x3b\x50\xb7\xb2\x52\x5e\x37\x99\x54\x46"
      "{\"nvrtc\":\"13.0.88\"}cu\0bin"
      "\x11\xf1\x57\x6a\x3e\x4f\x6b\x30\xb0\xa6\xb4\x36\xbd\x7f\xac\x60"s;
  const auto opened = decode(key(), stored);
  REQUIRE(opened);
  CHECK(opened->header == entry().header);
  CHECK(opened->payload == entry().payload);
  CHECK(key().hex() == "af3029a6338b3b50b7b2525e37995446");
  CHECK(encode(key(), entry()) == stored);
}

TEST_CASE("every cut, extension and flipped bit is detected", "[cache]") {
  const std::string whole = encode(key(), entry());
  for (std::size_t length = 0; length < whole.size(); ++length) {
    CHECK_FALSE(decode(key(), whole.substr(0, length)));
  }
  for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string damaged = whole;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ 1 << bit % 8);
    CHECK_FALSE(decode(key(), damaged));
  }
  CHECK_FALSE(decode(key(), whole + '\0'));
  CHECK_FALSE(decode({"another key"}, whole));
}

TEST_CASE("entries are stored in a private directory, which can be moved", "[cache]") {
  const TemporaryDirectory root;
  const DiskCache cache(root.path() / "a" / "b");
  CHECK_FALSE(cache.load(key()));
  cache.store(key(), entry());
  CHECK(fs::status(cache.directory()).permissions() == fs::perms::owner_all);
  CHECK(files_in(cache.directory()) == 1);

  fs::rename(cache.directory(), root.path() / "moved");
  CHECK(DiskCache(root.path() / "moved").load(key()).value().payload == entry().payload);
}

TEST_CASE("something else in an entry's place is a miss", "[cache]") {
  const TemporaryDirectory root;
  const DiskCache cache(root.path());
  SECTION("a pipe") { REQUIRE(mkfifo(cache.path_of(key()).c_str(), 0600) == 0); }
  SECTION("a directory, which also fails the store and leaves no temporary file") {
    fs::create_directory(cache.path_of(key()));
    CHECK_THROWS_WITH(cache.store(key(), entry()), contains(key().hex()));
    CHECK(files_in(root.path()) == 1);
  }
  CHECK_FALSE(cache.load(key()));
}

TEST_CASE("a reader sees one writer's whole entry while two keep replacing it", "[cache]") {
  const TemporaryDirectory root;
  const DiskCache cache(root.path());
  const auto write = [&](int size, int times) {
    for (int i = 0; i < times; ++i) cache.store(key(), {{{"size", size}}, std::string(size, 'x')});
  };
  write(1, 1);
  auto first = std::async(std::launch::async, write, 1000, 50);
  auto second = std::async(std::launch::async, write, 200'000, 50);
  do {
    const auto loaded = cache.load(key());
    REQUIRE(loaded);
    REQUIRE(loaded->header["size"] == loaded->payload.size());
  } while (second.wait_for(std::chrono::microseconds(100)) != std::future_status::ready);
  first.get();
  second.get();
  CHECK(files_in(root.path()) == 1);
}

TEST_CASE("the directory comes from the environment", "[cache]") {
  const TemporaryDirectory root;
  const ScopedVariable no_setting("ATTNJIT_CACHE_DIR", std::nullopt);
  const ScopedVariable no_xdg("XDG_CACHE_HOME", std::nullopt);
  const ScopedVariable no_home("HOME", std::nullopt);
  CHECK_THROWS_WITH(DiskCache::from_environment(), contains("HOME"));

  const ScopedVariable home("HOME", root.path());
  CHECK(DiskCache::from_environment().directory() == root.path() / ".cache/attnjit");

  const ScopedVariable xdg("XDG_CACHE_HOME", root.path());
  const fs::path directory = root.path() / "attnjit";
  CHECK(DiskCache::from_environment().directory() == directory);

  fs::create_directory(directory);
  fs::permissions(directory, fs::perms::all);
  CHECK_THROWS_WITH(DiskCache::from_environment(), contains("other users can write"));

  const ScopedVariable setting("ATTNJIT_CACHE_DIR", directory);
  CHECK(DiskCache::from_environment().directory() == directory);
}

}  // namespace
}  // namespace attnjit::cache
