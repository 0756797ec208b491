// Real cubins, their logs, and their entries in the cache. None of this needs a driver.

#include <future>
#include <set>

#include "cache/disk_cache.hpp"
#include "cache/files.hpp"
#include "generator/spec/buckets.hpp"
#include "runtime/cuda/compile_log.hpp"
#include "runtime/plan/kernel_store.hpp"
#include "runtime/plan/passes.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scoped.hpp"
#include "tests/support/shipped.hpp"

namespace attnjit::runtime {
namespace {

using generator::Feature;
using testing::contains;
using testing::ScopedVariable;

generator::Kernel small_kernel(std::string_view schedule = "block_n=16") {
  return generator::generate({generator::kHopper, DType::f16, 64, 64}, 0, {"", schedule});
}

Resources resources_of(const generator::Kernel& kernel) {
  return read_compile_log(fetch_image(kernel, Format::cubin).compilation.log);
}

void check_kernel(const generator::Variant& variant, int bucket, int most_spilled_bytes) {
  const generator::Kernel kernel = generate(variant, bucket, {});
  const Resources resources = resources_of(kernel);
  CAPTURE(kernel.entry_point, bucket, resources.warnings);
  // setmaxnreg counts on the block starting with all the registers that it can have.
  if (kernel.family == "hopper" || kernel.family == "pair")
    CHECK(resources.registers == 65536 / kernel.threads / 8 * 8);
  CHECK(resources.spilled_bytes <= most_spilled_bytes);
  CHECK(resources.stack_bytes <= most_spilled_bytes);
  CHECK(resources.warnings.empty());
}

void check_resources(const generator::Variant& variant, int bucket,
                     BiasGradient bias = BiasGradient::any, int most_spilled_bytes = 0) {
  if (!variant.has_bias()) bias = BiasGradient::none;
  Passes passes = backward_passes(variant, {.bias = bias});
  passes.add(generator::Pass::forward);
  for (const generator::Pass pass : passes)
    check_kernel(variant.for_pass(pass), bucket, most_spilled_bytes);
}

// Those tagged [.spills] or [.cubins] are too slow for every run: tools/test-architectures has
// them.
TEST_CASE("no shipped schedule spills or has its wgmma serialised", "[.spills]") {
  for (const generator::Variant& variant : testing::plain_variants()) {
    for (int bucket = 0; bucket < generator::bucket_count(); ++bucket)
      check_resources(variant, bucket);
  }
  for (const generator::Variant& variant : testing::featured_variants()) {
    // A varlen batch's producer warps spill a few words, which no consumer waits for.
    check_resources(variant, generator::bucket_count() - 1, BiasGradient::any,
                    variant.has(Feature::ragged) ? 64 : 0);
  }
  // These lie just past a register limit.
  for (const int size : {80, 224})
    check_resources({generator::kHopper, DType::f16, size, size}, generator::bucket_count() - 1);
}

TEST_CASE("no kernel for head size 512 is serialised, or spills more than a few words",
          "[.spills]") {
  check_resources({generator::kHopper, DType::bf16, 512, 512, generator::BandKind::causal},
                  generator::bucket_count() - 1, BiasGradient::none, 64);
}

TEST_CASE("the ordered backward is not serialised, and only its producer spills", "[.spills]") {
  for (const int size : {64, 128}) {
    const Resources resources =
        resources_of(generator::generate({generator::kHopper, DType::bf16, size, size,
                                          generator::BandKind::causal, generator::Pass::dkvq},
                                         generator::bucket_count() - 1, {}));
    CAPTURE(size, resources.warnings);
    CHECK(resources.spilled_bytes <= 32);
    CHECK(resources.warnings.empty());
  }
}

// The producer of d2kv has four resident matrices to prefetch and load, and its consumers are at
// their limit.
TEST_CASE("no kernel for tangents is serialised, and only d2kv spills a few words", "[.spills]") {
  using generator::Pass;
  const int size = GENERATE(64, 128);
  const Pass pass = GENERATE(Pass::jvp, Pass::d2q, Pass::d2kv);
  const generator::Variant variant{generator::kHopper, DType::bf16, size, size,
                                   generator::BandKind::causal};
  check_kernel(variant.for_pass(pass), generator::bucket_count() - 1, pass == Pass::d2kv ? 32 : 0);
}

// Its two strips take every register. When ptxas copies their accumulators, it spills over 40
// bytes, and the kernel loses up to a third of its speed.
TEST_CASE("the portable forward spills two words at most at the usual head sizes", "[.spills]") {
  for (const int size : {64, 128}) {
    CAPTURE(size);
    CHECK(resources_of(generate(generator::Variant{{80}, DType::bf16, size, size},
                                generator::bucket_count() - 1, {}))
              .spilled_bytes <= 8);
  }
}

TEST_CASE("no serving kernel is serialised, or spills more than a few words", "[.spills]") {
  using enum Feature;
  const auto [size, features] = GENERATE(table<int, generator::Features>(
      {{128, {}}, {128, {invariant}}, {128, {e4m3}}, {16, {}}, {576, {values_in_keys}}}));
  const generator::Kernel kernel =
      generator::generate({.architecture = generator::kHopper,
                           .head_size = size,
                           .value_size = std::min(size, 512),
                           .band = generator::BandKind::causal,
                           .features = features | generator::Features{serving, ragged, paged}},
                          0, {});
  const Resources resources = resources_of(kernel);
  CAPTURE(kernel.entry_point, resources.warnings);
  CHECK(resources.registers == 65536 / kernel.threads / 8 * 8);
  CHECK(resources.spilled_bytes <= 32);
  CHECK(resources.warnings.empty());
}

TEST_CASE("no kernel with 8-bit products is serialised, or spills more than a few words",
          "[.spills]") {
  using enum Feature;
  const auto [capability, size, feature] =
      GENERATE(table<int, int, Feature>({{90, 128, eight_bit},
                                         {90, 256, e4m3_inputs},
                                         {89, 128, eight_bit},
                                         {120, 64, e4m3_inputs}}));
  const generator::Kernel kernel = generator::generate({{capability},
                                                        DType::bf16,
                                                        size,
                                                        size,
                                                        generator::BandKind::causal,
                                                        generator::Pass::forward,
                                                        {feature}},
                                                       0, {});
  const Resources resources = resources_of(kernel);
  CAPTURE(capability, kernel.entry_point, resources.warnings);
  CHECK(resources.spilled_bytes <= 64);
  CHECK(resources.warnings.empty());
}

TEST_CASE("latent decoding fits the registers without wgmma", "[.spills]") {
  for (const int capability : {80, 120}) {
    CAPTURE(capability);
    generator::Variant latent{{capability}, DType::bf16, 576, 512, generator::BandKind::causal};
    latent.features = {Feature::decoding, Feature::ragged, Feature::paged, Feature::values_in_keys};
    latent.features.set(Feature::few_rows, capability == 120);
    CHECK(resources_of(generate(latent, 0, {})).spilled_bytes == 0);
  }
}

// The pair family's dqbias sits at its register limit.
TEST_CASE("no schedule for OpenFold's sizes is serialised, or spills more than a few words",
          "[.spills]") {
  for (const int size : {8, 32}) {
    for (const int short_keys : {0, 256}) {
      check_resources({.architecture = generator::kHopper,
                       .head_size = size,
                       .value_size = size,
                       .features = {Feature::staged_bias, Feature::key_mask,
                                    Feature::finite_key_mask, Feature::pair_form},
                       .short_keys = short_keys},
                      1, BiasGradient::per_score, 64);
    }
  }
}

generator::SharedCode simple_functions() {
  return generator::SharedCode({.mask = "q_idx >= kv_idx",
                                .score = "score + slopes[h] * (kv_idx - q_idx)",
                                .tensors = {{"slopes", DType::f32, 1}},
                                .scalars = {}});
}

TEST_CASE("simple functions neither serialise nor spill more than a few words", "[.spills]") {
  check_resources({.architecture = generator::kHopper,
                   .head_size = 128,
                   .value_size = 128,
                   .functions = simple_functions()},
                  generator::bucket_count() - 1, BiasGradient::none, 64);
}

TEST_CASE("every kind of kernel assembles for every architecture that NVRTC knows", "[.cubins]") {
  using generator::Pass;
  using generator::Variant;
  for (const generator::Architecture on : Nvrtc::at(*find_nvrtc(kNewestNvrtc)).architectures()) {
    if (on.capability < 60) continue;
    const Variant plain{.architecture = on, .dtype = DType::f16, .head_size = 40, .value_size = 40};
    Variant featured = plain;
    featured.dtype = DType::bf16;
    featured.features = {Feature::staged_bias, Feature::dropout, Feature::ragged, Feature::softcap};
    Variant short_keys = plain;
    short_keys.short_keys = 96;
    const Variant wide{.architecture = on,
                       .dtype = DType::f32,
                       .head_size = 259,
                       .value_size = 70,
                       .features = {Feature::unaligned}};
    Variant custom = plain;
    custom.functions = simple_functions();
    std::vector<std::future<Resources>> compiles;
    for (const Pass pass : {Pass::forward, Pass::dtensor, Pass::find_runs, Pass::list_runs,
                            Pass::link_blocks, Pass::list_tiles, Pass::build_blocks}) {
      compiles.push_back(std::async(std::launch::async, resources_of,
                                    generate(custom.for_pass(pass), 1, {"portable", ""})));
    }
    Variant decoding = plain;
    decoding.head_size = decoding.value_size = 48;
    decoding.features = {Feature::decoding, Feature::paged, Feature::ragged};
    decoding.features.set(Feature::e4m3, on.capability >= 75);
    for (const Pass pass : {Pass::forward, Pass::merge_splits}) {
      compiles.push_back(
          std::async(std::launch::async, resources_of, generate(decoding.for_pass(pass), 0, {})));
    }
    for (const Variant& variant : {featured, short_keys, wide}) {
      Passes passes = backward_passes(
          variant, {.bias = variant == featured ? BiasGradient::any : BiasGradient::none});
      passes.add(generator::Pass::forward);
      for (const generator::Pass pass : passes) {
        compiles.push_back(std::async(std::launch::async, resources_of,
                                      generate(variant.for_pass(pass), 1, {"portable", ""})));
      }
    }
    CAPTURE(on.capability);
    for (auto& compile : compiles) {
      const Resources resources = compile.get();
      CAPTURE(resources.warnings);
      CHECK(resources.registers > 0);
      CHECK(resources.warnings.empty());
    }
  }
}

TEST_CASE("an architecture that NVRTC lacks is named", "[compile]") {
  generator::Kernel kernel = small_kernel();
  kernel.variant.architecture = {999};
  CHECK_THROWS_WITH(fetch_image(kernel, Format::cubin),
                    contains("cannot compile for sm_999; it knows"));
}

TEST_CASE("a minor version that NVRTC lacks gets a cubin for the first of its major version",
          "[compile]") {
  const generator::Variant variant{{109}};
  const generator::Kernel kernel = generate(variant.for_pass(generator::Pass::sum), 0, {});
  CHECK_THAT(fetch_image(kernel, Format::cubin).compilation.log, contains("for 'sm_100'"));
}

TEST_CASE("the log shows both, for a kernel that is short of registers", "[compile]") {
  generator::Kernel kernel = small_kernel("block_n=128");
  const std::string budget = "kConsumerRegisters = 240";
  kernel.source.replace(kernel.source.find(budget), budget.size(), "kConsumerRegisters = 96");
  const std::string threads = "__launch_bounds__(384";
  kernel.source.replace(kernel.source.find(threads), threads.size(), "__launch_bounds__(640");
  const Resources resources = resources_of(kernel);
  CHECK(resources.spilled_bytes > 0);
  REQUIRE_FALSE(resources.warnings.empty());
  CHECK_THAT(resources.warnings.front(), contains("serialized"));
}

TEST_CASE("source, options and target each change the key", "[compile]") {
  generator::Kernel kernel = small_kernel();
  std::set<std::string> keys{key_of(kernel, Format::cubin).hex(),
                             key_of(kernel, Format::ptx).hex()};
  kernel.source += ' ';
  keys.insert(key_of(kernel, Format::cubin).hex());
  kernel.variant.architecture = {100};
  keys.insert(key_of(kernel, Format::cubin).hex());
  CHECK(keys.size() == 4);
}

struct WarmCache {
  testing::TemporaryDirectory directory;
  ScopedVariable setting{"ATTNJIT_CACHE_DIR", directory.path()};
  cache::DiskCache cache{directory.path()};
  generator::Kernel kernel = small_kernel();
  Image first = fetch_image(kernel, Format::cubin);
  cache::Key key = entry_key(key_of(kernel, Format::cubin), std::stoi(first.nvrtc_version));

  [[nodiscard]] bool hits() const {
    const Image image = fetch_image(kernel, Format::cubin);
    CHECK((image.compilation.image == first.compilation.image));
    return image.from_cache;
  }

  void set_header(const char* field, const char* value) const {
    cache::Entry entry = cache.load(key).value();
    entry.header[field] = value;
    cache.store(key, entry);
  }
};

TEST_CASE_METHOD(WarmCache, "a damaged entry is detected, recompiled and replaced", "[compile]") {
  CHECK_FALSE(first.from_cache);
  CHECK(first.compilation.image.starts_with("\177ELF"));
  const std::string whole = cache::read_file(cache.path_of(key));
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() / 2), flipped}) {
    cache::replace_file(cache.path_of(key), damaged);
    CHECK_FALSE(hits());
    CHECK(hits());
  }
}

TEST_CASE_METHOD(WarmCache, "an older NVRTC's entry is a miss only where we can compile",
                 "[compile]") {
  CHECK(cache.load(key).value().header["variant"]["head_size"] == 64);
  set_header("nvrtc_fingerprint", "another build of the same version");
  CHECK(hits());

  set_header("nvrtc", "12.0.1");
  {
    const ScopedVariable absent("ATTNJIT_NVRTC", "/nonexistent");
    CHECK(hits());
  }
  CHECK_FALSE(hits());
  CHECK(hits());
}

TEST_CASE_METHOD(WarmCache, "a newer NVRTC's entry serves if the driver can load it", "[compile]") {
  const int major = std::stoi(first.nvrtc_version);
  set_header("nvrtc_fingerprint", "another");
  set_header("nvrtc", fmt::format("{}.10.1", major).c_str());
  CHECK(hits());
  CHECK(find_image(cache, kernel, Format::cubin, kNewestNvrtc) == key);

  // That of the next major version leaves warming one to add for older drivers.
  cache::Entry later = cache.load(key).value();
  later.header["nvrtc"] = fmt::format("{}.0.1", major + 1);
  cache.store(entry_key(key_of(kernel, Format::cubin), major + 1), later);
  std::filesystem::remove(cache.path_of(key));
  CHECK(fetch_image(kernel, Format::cubin, major + 1).from_cache);
  CHECK_FALSE(find_image(cache, kernel, Format::cubin, major + 1));
  CHECK_FALSE(fetch_image(kernel, Format::cubin, major).from_cache);
}

TEST_CASE_METHOD(WarmCache, "any entry serves a GPU that NVRTC cannot compile for", "[compile]") {
  kernel.variant.architecture = {999};
  cache.store(entry_key(key_of(kernel, Format::cubin), kOldestNvrtc),
              {{{"nvrtc", "12.0.1"}}, "a cubin"});
  CHECK(fetch_image(kernel, Format::cubin).compilation.image == "a cubin");
}

TEST_CASE_METHOD(WarmCache, "any entry serves a driver that is too old for NVRTC", "[compile]") {
  if (std::stoi(first.nvrtc_version) == kOldestNvrtc) {
    WARN("skipped: every driver takes this NVRTC");
    return;
  }
  const ScopedVariable chosen("ATTNJIT_NVRTC", find_nvrtc(kNewestNvrtc).value());
  cache.store(entry_key(key_of(kernel, Format::cubin), kOldestNvrtc),
              {{{"nvrtc", "12.0.1"}}, "a cubin"});
  CHECK(fetch_image(kernel, Format::cubin, kOldestNvrtc).from_cache);
}

TEST_CASE("a compile error carries NVRTC's log", "[compile]") {
  generator::Kernel kernel = small_kernel();
  kernel.source += "#line 7 \"mine.cu\"\nnonsense;";
  CHECK_THROWS_WITH(fetch_image(kernel, Format::cubin), contains("mine.cu(7)"));
}

}  // namespace
}  // namespace attnjit::runtime
