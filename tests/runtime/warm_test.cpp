// What manifests cover, and how settings choose among caches.

#include <fmt/ranges.h>

#include <random>
#include <set>

#include "attnjit/cache.hpp"
#include "generator/select/families.hpp"
#include "runtime/deploy/manifest.hpp"
#include "runtime/plan/coverage.hpp"
#include "runtime/plan/kernel_store.hpp"
#include "runtime/plan/manifest_entry.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/plan/variant_of.hpp"
#include "runtime/support/quantity.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scoped.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;
using generator::Stage;
using testing::contains;

CallDescription random_description(std::mt19937& random) {
  const auto pick = [&](std::initializer_list<std::int64_t> values) {
    return values.begin()[random() % values.size()];
  };
  const auto maybe = [&] { return random() % 4 == 0; };
  const auto length = [&] { return 1 + random() % pick({40, 300, 1200, 9000}); };
  CallDescription call;
  call.dtype = generator::name_of(static_cast<DType>(random() % 3));
  call.head_size = pick({8, 13, 32, 64, 128, 256, 512});
  if (maybe()) call.value_size = pick({16, 128});
  call.batch = pick({1, 5});
  if (maybe()) call.sequences = pick({1, 7});
  if (maybe()) call.key_heads = 2;
  call.queries = length();
  call.keys = length();
  for (const std::string_view tensor : kOptionalTensors) {
    if (tensor == "key_indices" || tensor == "token_scales") continue;
    if (maybe() && (tensor != "block_lists" || !call.sequences)) call.with.emplace_back(tensor);
  }
  if (maybe()) call.page_size = pick({1, 16});
  call.options.batch_invariant = maybe();
  call.layout = static_cast<Layout>(random() % 3);
  call.options.causal = static_cast<Causal>(random() % 3);
  call.options.tf32 = maybe();
  if (maybe()) call.options.window = {pick({-1, 9}), pick({-1, 9})};
  if (maybe()) call.options.softcap = 3;
  if (maybe()) call.options.masked_score = -1e4F;
  if (maybe()) call.options.dropout.rate = 0.5;
  return call;
}

// Only an engine's calls may have these.
void add_engine_inputs(CallDescription& call, generator::Architecture architecture,
                       std::mt19937& random) {
  call.key_dtype = std::array{"", "e4m3", "e5m2", "i8"}.at(random() % 4);
  call.dtype = "f16";
  call.layout = Layout::even_heads;
  call.options = {.batch_invariant = call.options.batch_invariant};
  call.head_size = architecture.capability < 80 || random() % 2 == 0 ? 64 : 576;
  call.value_size = std::min<std::int64_t>(call.head_size, 512);
  call.values_in_keys = random() % 2 == 0;
  call.with.clear();
  if (!call.key_dtype.empty() && random() % 2 == 0) call.with.emplace_back("token_scales");
  if (!call.sequences && random() % 2 == 0) call.with.emplace_back("key_indices");
}

CallDescription call_in(const std::string& entry) {
  return parse_manifest(R"({"version": 1, "calls": [)" + entry + "]}").at(0);
}

// What warming the entry compiles for one of its stages.
std::vector<NeededKernel> warmed_by(const std::string& entry, Stage stage,
                                    generator::Architecture architecture = generator::kHopper) {
  const CallDescription listed = call_in(entry);
  if (!listed.stages().has(stage)) return {};
  const Shape like(listed.call());
  return kernels_like(like, variant_of(like, architecture, listed.layout), {}, listed.lengths,
                      stage);
}

TEST_CASE("the entry that is advised or recorded for a call covers all its kernels", "[warm]") {
  for (int seed = 0; seed < 1000; ++seed) {
    std::mt19937 random(seed);
    CallDescription call = random_description(random);
    const bool is_engine = seed % 4 == 0;
    const generator::Architecture architecture{std::array{75, 80, 90, 90}.at(random() % 4)};
    if (is_engine) add_engine_inputs(call, architecture, random);
    const Shape shape(call.call());
    const generator::Variant variant = variant_of(shape, architecture, call.layout);
    Stage stage = Stage::forward;
    if (random() % 2 == 0 && !call.page_size && !is_engine) {
      stage = std::array{Stage::backward, Stage::backward, Stage::jvp, Stage::double_backward}.at(
          random() % 4);
      if (family_for(variant.for_pass(lead_of(stage)), "") == nullptr) stage = Stage::backward;
    }

    const std::string entry = manifest_entry(variant, {}, stage).dump();
    CAPTURE(seed, entry);
    const std::vector<NeededKernel> warmed = warmed_by(entry, stage, architecture);
    for (const Pass pass : passes_of(stage, variant, every_gradient(shape))) {
      CAPTURE(name_of(pass));
      CHECK(std::any_of(warmed.begin(), warmed.end(), [&](const NeededKernel& kernel) {
        return kernel.variant.for_pass(kernel.pass) == variant.for_pass(pass) &&
               kernel.bucket == length_class(shape).bucket;
      }));
    }
  }
}

TEST_CASE("a double backward's entry covers the stages and helpers that run with it", "[warm]") {
  const auto passes = [](const char* entry, Stage stage) {
    std::set<std::string_view> names;
    for (const NeededKernel& kernel : warmed_by(entry, stage)) names.insert(name_of(kernel.pass));
    return fmt::to_string(fmt::join(names, " "));
  };
  const char* const entry = R"({"with": ["bias"], "double_backward": true, "max_queries": 1})";
  CHECK(passes(entry, Stage::jvp) == "clear_tickets jvp summarise_mask");
  CHECK(passes(entry, Stage::double_backward) ==
        "add_splits common_keys d2bias d2keybias d2kv d2q row_terms sum summarise_mask "
        "tangent_terms");
  CHECK_THAT(passes(entry, Stage::backward), contains("dbias"));
  CHECK(passes(R"({"jvp": true})", Stage::backward).empty());
}

struct ConfiguredCaches {
  ConfiguredCaches() { configure_cache({.directory = own}); }
  ConfiguredCaches(const ConfiguredCaches&) = delete;
  ConfiguredCaches& operator=(const ConfiguredCaches&) = delete;
  ~ConfiguredCaches() { configure_cache({}); }

  // Puts an entry in a root, and has it say that it came from this NVRTC.
  void plant(const std::filesystem::path& root, const char* payload, const char* nvrtc) const {
    cache::DiskCache(root).store(entry_key(key_of(kernel, Format::cubin), std::stoi(nvrtc)),
                                 {{{"nvrtc", nvrtc}}, payload});
  }

  [[nodiscard]] std::string fetch(int newest_nvrtc = kNewestNvrtc) const {
    return fetch_image(kernel, Format::cubin, newest_nvrtc).compilation.image;
  }

  testing::TemporaryDirectory folder;
  std::filesystem::path own = folder.path() / "own";
  std::vector<std::filesystem::path> shipped{folder.path() / "a", folder.path() / "b"};
  generator::Kernel kernel = generator::generate(
      {.architecture = generator::kHopper, .pass = generator::Pass::sum}, 0, {});
};

TEST_CASE_METHOD(ConfiguredCaches, "roots are read in order, and a hit writes nothing", "[warm]") {
  configure_cache({.directory = own, .read_only = shipped, .compile = false});
  CHECK_THROWS_AS(fetch(), NotCached);
  plant(shipped[1], "second", "12.4.0");
  CHECK(fetch() == "second");
  plant(shipped[0], "first", "13.0.88");
  CHECK(fetch() == "first");
  CHECK(fetch(12) == "second");
  CHECK_FALSE(exists(own));
  plant(own, "own", "13.0.88");
  CHECK(fetch() == "own");
  CHECK(clear_cache(shipped[1]).files == 1);
  CHECK_THROWS_WITH(fetch(12), contains("(its copy is from NVRTC 13)"));
  plant(own, "older", "12.9.86");
  CHECK(fetch(12) == "older");
  CHECK(fetch() == "own");
}

TEST_CASE_METHOD(ConfiguredCaches, "an entry that a later release wrote is listed", "[warm]") {
  cache::DiskCache(own).store({"later"}, {{{"variant", {{"pass", "decode"}}}}, "cubin"});
  const std::vector<CachedKernel> listed = list_cache();
  REQUIRE(listed.size() == 1);
  CHECK(listed[0].pass == "unknown");
  CHECK(prune_cache({.damaged = true}).files == 0);
  CHECK(prune_cache({.max_bytes = listed[0].bytes}).files == 0);
  CHECK(prune_cache({.max_bytes = listed[0].bytes - 1}).bytes == listed[0].bytes);
}

TEST_CASE_METHOD(ConfiguredCaches, "a kernel that reads tangents is listed with its stage",
                 "[warm]") {
  const Shape shape(call_in(R"({"with": ["bias"], "out_dtype": "f32"})").call());
  const Pass pass = GENERATE(Pass::jvp, Pass::d2kv, Pass::d2bias, Pass::tangent_terms);
  const generator::Variant variant = variant_of(shape, generator::kHopper).for_pass(pass);
  cache::DiskCache(own).store({"any"}, {{{"variant", variant}}, "cubin"});
  const CachedKernel listed = list_cache().at(0);
  CHECK(listed.pass == name_of(pass));
  CHECK_THAT(listed.call,
             contains(pass == Pass::jvp ? R"("jvp":true)" : R"("double_backward":true)"));
  const std::vector<NeededKernel> warmed = warmed_by(listed.call, stage_of(pass));
  CHECK(std::any_of(warmed.begin(), warmed.end(), [&](const NeededKernel& needed) {
    return needed.variant.for_pass(needed.pass) == variant;
  }));
}

TEST_CASE("sizes and ages are read as people type them", "[warm]") {
  CHECK(parse_size("size", "4096") == 4096);
  CHECK(parse_size("size", "500M") == 500 << 20);
  CHECK(parse_size("size", "1.5 GiB") == 3 << 29);
  CHECK(parse_age("age", "30d") == std::chrono::days(30));
  for (const char* const text : {"", "G", "-1G", "1X", "nan", "inf", "1e30", "1,5G"})
    CHECK_THROWS_WITH(parse_size("size", text), contains("size: expected a size"));
  CHECK_THROWS_WITH(parse_age("age", "30"), contains("such as 45min"));
}

}  // namespace
}  // namespace attnjit::runtime
