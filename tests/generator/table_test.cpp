// Schedule tables, and the candidates that fill them.

#include <random>

#include "generator/emit/embedded_files.hpp"
#include "generator/select/candidates.hpp"
#include "generator/select/schedule_table.hpp"
#include "generator/spec/buckets.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::generator {
namespace {

using nlohmann::json;
using testing::contains;

const Variant kListed{kHopper, DType::bf16, 128, 128, BandKind::causal};
constexpr int kBucket = length_bucket(2000, 2000);

// As version 1 stores it. Every later release must read this.
constexpr std::string_view kFirstVersion = R"({"version": 1, "entries": [
{"family":"portable","gpu":"A","lengths":[1025,4096],"measured":{"microseconds":5.0},"schedule":"block_m=64,block_n=32","variant":{"architecture":"sm_90a","dtype":"bf16","features":[],"head_size":128,"mask":"causal","pass":"forward","short_keys":0,"value_size":128}}
]}
)";

json entry(const char* gpu, const char* schedule, int bucket = kBucket) {
  return TableEntry{gpu, kListed, shortest_in(bucket), longest_in(bucket), "hopper", schedule};
}

TEST_CASE("an entry serves its GPU, variant and bucket, unless the caller chooses", "[generator]") {
  const ScheduleTable table(kFirstVersion);
  CHECK(table.text() == kFirstVersion);
  const Kernel tuned = choose_kernel(kListed, kBucket, {"", "dq.stages=2"}, "A", table);
  CHECK(tuned.family == "portable");
  CHECK(tuned.schedule.block_n == 32);
  CHECK(tuned.schedule_source == "tuning");

  const auto is_tuned = [&](const Variant& variant, int bucket, Overrides overrides, auto gpu) {
    return choose_kernel(variant, bucket, overrides, gpu, table).schedule_source == "tuning";
  };
  CHECK(is_tuned(kListed, kBucket, {"portable", ""}, ""));
  CHECK_FALSE(is_tuned(kListed, kBucket, {}, "B"));
  CHECK_FALSE(is_tuned(kListed, kBucket - 1, {}, "A"));
  CHECK_FALSE(is_tuned(kListed, kBucket + 1, {}, "A"));
  CHECK_FALSE(is_tuned(kListed.for_pass(Pass::dq), kBucket, {}, "A"));
  CHECK_FALSE(is_tuned(kListed, kBucket, {"hopper", ""}, "A"));
  CHECK(choose_kernel(kListed, kBucket, {"", "ping_pong=0"}, "A", table).schedule_source ==
        "caller");
}

TEST_CASE("adding replaces only the like entry, and keeps what it cannot use", "[generator]") {
  json future = entry("A", "stages=2");
  future["variant"]["features"] = {"telepathy"};
  const int last = bucket_count() - 1;
  ScheduleTable table(kFirstVersion);
  table.add(
      {future, entry("B", "stages=8"), entry("A", "stages=1"), entry("A", "stages=2", last), 7});

  const ScheduleTable again(table.text());
  CHECK(json::parse(again.text())["entries"].size() == 5);
  CHECK(again.entries().size() == 2);
  CHECK(choose_kernel(kListed, kBucket, {}, "A", again).schedule.stages == 1);
  CHECK(choose_kernel(kListed, last, {}, "A", again).schedule_source == "tuning");
  REQUIRE(again.faults().size() == 3);
  CHECK_THAT(again.faults().front(), contains("entry 3") && contains("shared memory"));
  CHECK_THAT(again.faults().back(), contains("unknown feature 'telepathy'"));
}

TEST_CASE("comments and a user's fields outlast the entries that are added", "[generator]") {
  json noted = entry("B", "stages=1");
  noted["note"] = "see \"//host/*\"";
  noted["measured"] = 1;
  ScheduleTable table("// head\r\n{\"version\": 1, /* top */ \"entries\": [\n// above B\n" +
                      noted.dump() + ", // beside B\n{/* in\nA */" +
                      entry("A", "stages=1").dump().substr(1) + " // beside A\n]} // foot");
  CHECK(table.entries().size() == 2);
  table.add({entry("B", "stages=2"), entry("AA", "stages=2")});

  noted.erase("measured");
  noted["schedule"] = "stages=2";
  const std::string expected = "// head\n/* top */\n{\"version\": 1, \"entries\": [\n" +
                               ("/* in\nA */\n// beside A\n" + entry("A", "stages=1").dump()) +
                               (",\n" + entry("AA", "stages=2").dump()) +
                               (",\n// above B\n// beside B\n" + noted.dump()) + "\n]}\n// foot\n";
  CHECK(table.text() == expected);
  table.add(ScheduleTable(expected));
  CHECK(table.text() == expected);
  CHECK(ScheduleTable("{\"version\": 1, \"entries\": [/* none */]}").text() ==
        "/* none */\n{\"version\": 1, \"entries\": [\n]}\n");
}

TEST_CASE("text that is no table is refused with its cause", "[generator]") {
  const auto refusal = [](const std::string& text) {
    return testing::message_of<std::invalid_argument>([&] { ScheduleTable{text}; });
  };
  CHECK_THAT(refusal("{\"version\": 1,\n<<<<<<< HEAD"), contains("line 2"));
  CHECK_THAT(refusal(R"({"version": 2, "entries": []})"), contains("found 2; a newer attnjit"));
  CHECK(refusal(R"({"version": "1", "entries": []})") ==
        R"(expected version 1, found "1"; write it as a number)");
  CHECK(refusal(R"({"version": 0, "entries": []})") == "expected version 1, found 0");
  CHECK_THAT(refusal(R"({"version": 1, "calls": []})"), contains("a list called \"entries\""));
  CHECK_THAT(refusal(R"({"version": 1, "entries": [], "entries": []})"), contains("twice"));
  CHECK_THAT(refusal(std::string(100'000, '[')), contains("nesting"));
  CHECK_THAT(refusal("[]"), contains("\"version\""));
  CHECK(ScheduleTable("\xEF\xBB\xBF" + std::string(kFirstVersion)).entries().size() == 1);
}

TEST_CASE("an entry of the pair family also serves heads that are unevenly spaced", "[generator]") {
  for (const TableEntry& entry : shipped_table().entries()) {
    Variant uneven = entry.variant;
    uneven.set_layout(Layout::uneven_heads);
    CHECK(entry.serves(uneven, length_bucket(entry.shortest, entry.shortest)) ==
          (entry.family == "pair"));
  }
}

TEST_CASE("every shipped entry is usable, and the file is as the tuner writes it", "[generator]") {
  CHECK(shipped_table().faults().empty());
  CHECK(shipped_table().text() == embedded_schedules());
}

TEST_CASE("any variant survives its JSON, and all its candidates are distinct and fit",
          "[generator]") {
  std::mt19937 engine(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto below = [&](int count) { return static_cast<int>(engine() % count); };
  for (int i = 0; i < 300; ++i) {
    const int size = 8 + 8 * below(below(2) == 0 ? 8 : 40);
    const bool key_mask = below(2) == 0;
    Variant drawn{.architecture = {std::array{75, 86, 90, 90}.at(below(4))},
                  .dtype = static_cast<DType>(below(3)),
                  .head_size = size,
                  .value_size = size};
    if (below(4) != 0)
      drawn.set_bias(
          std::array{Feature::staged_bias, Feature::direct_bias, Feature::f32_bias}.at(below(3)));
    drawn.features.set(Feature::key_mask, key_mask);
    drawn.features.set(Feature::finite_key_mask, key_mask && below(2) == 0);
    drawn.features.set(Feature::dropout, below(4) == 0);
    drawn.set_layout(static_cast<Layout>(below(3)));
    drawn.features.set(Feature::pair_form, below(2) == 0);
    const Variant variant =
        drawn.for_pass(std::array{Pass::forward, Pass::dq, Pass::dv, Pass::dbias}.at(below(4)));
    CAPTURE(entry_point_of(variant));
    REQUIRE((json(variant).get<Variant>() == variant));
    std::vector<Candidate> candidates = first_candidates(variant, 1, "");
    REQUIRE(candidates.front().schedule == generate(variant, 1, {}).schedule_text());
    for (const Candidate& candidate : neighbours_of(candidates.back(), variant))
      choose_schedule(variant, 1, {candidate.family, candidate.schedule});
    for (const Candidate& candidate : candidates) {
      choose_schedule(variant, 1, {candidate.family, candidate.schedule});
      if (std::count(candidates.begin(), candidates.end(), candidate) != 1)
        FAIL(candidate.schedule);
    }
  }
}

}  // namespace
}  // namespace attnjit::generator
