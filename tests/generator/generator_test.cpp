#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <stdexcept>

#include "generator/select/families.hpp"
#include "generator/select/generate.hpp"
#include "generator/select/schedule_text.hpp"
#include "generator/spec/buckets.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/shipped.hpp"

namespace attnjit::generator {
namespace {

using testing::contains;

const Variant kVariant{kHopper, DType::bf16, 128, 128, BandKind::causal};

std::string refusal(const Variant& variant, const Overrides& overrides = {}) {
  return testing::message_of<std::invalid_argument>([&] { generate(variant, 0, overrides); });
}

TEST_CASE("a variant has one JSON form", "[generator]") {
  Variant variant = kVariant.for_pass(Pass::dq);
  variant.features = {Feature::ragged, Feature::dropout};
  CHECK(nlohmann::json(variant).dump() ==
        R"({"architecture":"sm_90a","dtype":"bf16","features":["ragged","dropout"],)"
        R"("head_size":128,"mask":"causal","pass":"dq","short_keys":0,"value_size":128})");
}

TEST_CASE("types and architectures are read in their usual spellings", "[generator]") {
  for (const char* const text : {"bf16", "BF16", "bfloat16"})
    CHECK(parse_dtype(text) == DType::bf16);
  for (const char* const text : {"f16", "FP16", "float16"}) CHECK(parse_dtype(text) == DType::f16);
  for (const char* const text : {"sm_90a", "SM_90", "90"})
    CHECK(parse_architecture(text) == kHopper);
  CHECK(name_of(parse_architecture("sm_120")) == "sm_120");
  CHECK_THROWS_WITH(parse_dtype("int8"), contains("'int8'"));
  for (const char* const text : {"", "sm_", "hopper", "sm_90x", "sm_-90", "sm_99999999999"}) {
    CHECK_THROWS_AS(parse_architecture(text), std::invalid_argument);
  }
}

TEST_CASE("a schedule survives its text, and overrides change only what they name", "[generator]") {
  const Family& hopper = family_named("hopper");
  const Schedule unusual{256, 48, 5, 2, 1, 0, 0, 3};
  CHECK(with_overrides({}, hopper, Pass::forward, to_text(unusual, hopper.fields, Pass::forward)) ==
        unusual);
  const char* const text = " block_n = 64 , stages=3, dq.chained=1,";
  CHECK(with_overrides({}, hopper, Pass::forward, text) == Schedule{.block_n = 64, .stages = 3});
  CHECK(with_overrides({}, hopper, Pass::dq, text) == Schedule{.chained = 1});
}

TEST_CASE("a bad schedule is refused with its cause", "[generator]") {
  const auto with = [](const char* schedule) { return refusal(kVariant, {"", schedule}); };
  CHECK_THAT(with("blockn=64"), contains("unknown field 'blockn'") && contains("block_n"));
  CHECK_THAT(with("dx.stages=2"), contains("unknown pass 'dx'") && contains("dkv"));
  CHECK_THAT(with("dq.polynomial_exp2=2"), contains("the dq pass has block_m"));
  CHECK_THAT(with("strips=2"), contains("the forward pass of the hopper family has"));
  CHECK_THAT(refusal(kVariant, {"portable", "block_m=48,strips=2"}), contains("16 * strips"));
  CHECK_THAT(refusal(kVariant.for_pass(Pass::dq), {"", "dq.stages=1,dq.chained=1"}),
             contains("two stages"));
  CHECK_THAT(with("stages"), contains("field=number"));
  CHECK_THAT(with("stages="), contains("from 1 to 8"));
  CHECK_THAT(with("stages=2.5"), contains("'2.5'"));
  CHECK_THAT(with("block_n=100"), contains("a multiple of 16"));
  CHECK_THAT(with("stages=8"), contains("bytes of shared memory"));
  CHECK_THAT(with("block_m=256"), contains("registers"));
  CHECK_THAT(refusal({kHopper, DType::f16, 256, 256}, {"", "block_m=192,block_n=16"}),
             contains("registers for one product"));
}

TEST_CASE("a refusal gives every reason of the nearest family, and no other's", "[generator]") {
  CHECK_THAT(refusal({{50}, DType::i32, 70000, 12, BandKind::none}),
             contains("the portable family, which comes nearest, needs sm_60 or later") &&
                 contains("f16, bf16 or f32, found i32") && contains("1 to 65536, found 70000") &&
                 !contains("hopper"));
  CHECK_THAT(
      refusal({{80}, DType::f32, 64, 12}, {"hopper", ""}),
      contains("the hopper family, which is forced, needs sm_90a (H100, H200), found sm_80") &&
          contains("f16 or bf16, found f32") && contains("multiple of 8 up to 512, found 12") &&
          !contains("portable"));
  Variant quantised = kVariant;
  quantised.features = {Feature::i8, Feature::decoding, Feature::dropout};
  CHECK_THAT(refusal(quantised),
             contains("the decode family, which comes nearest, does not support dropout"));
  CHECK_THAT(refusal(quantised.for_pass(Pass::dq)),
             contains("has no backward for quantised keys and values"));
  CHECK_THAT(refusal(kVariant, {"ampere", ""}),
             contains("'ampere'; the families are pair, serving, decode, hopper, portable"));
}

TEST_CASE("a family declines each feature that it does not name", "[generator]") {
  for (const Family* const family : families()) {
    const Variant served{.architecture = kHopper,
                         .head_size = 32,
                         .value_size = 32,
                         .features = family->shape_class};
    REQUIRE(can_serve(*family, served));
    for (const FeatureRow& row : kFeatures) {
      if ((kImplied | kShapeClasses | kHints).has(row.feature)) continue;
      CAPTURE(family->name, row.name);
      Variant variant = served;
      variant.features.set(row.feature);
      if (row.feature == Feature::e4m3_inputs && family->supports.has(row.feature))
        variant.head_size = variant.value_size = 64;
      const std::vector<std::string> expected{"does not support " + std::string(row.words)};
      CHECK(reasons_to_decline(*family, variant, "") ==
            (family->supports.has(row.feature) ? std::vector<std::string>() : expected));
    }
  }
  // The pair family has score arithmetic of its own, and must not inherit the others' features.
  CHECK((kScoreChanges & family_named("pair").supports) ==
        (kBiases | Features{Feature::key_mask, Feature::finite_key_mask}));
}

TEST_CASE("a family that ignores a hint has one kernel with it and without", "[generator]") {
  const Variant plain{{80}, DType::bf16, 576, 512};
  Variant hinted = plain;
  hinted.features = kHints | Features{Feature::serving};
  for (const Pass pass : {Pass::forward, Pass::dq}) {
    CHECK(generate(hinted.for_pass(pass), 0, {"portable", ""}).source ==
          generate(plain.for_pass(pass), 0, {"portable", ""}).source);
  }
}

TEST_CASE("the first family with no reason to decline wins", "[generator]") {
  const auto winner = [](const Variant& variant, std::string_view forced = "") {
    return family_for(variant, forced)->name;
  };
  CHECK(winner(kVariant) == "hopper");
  CHECK(winner(kVariant, "portable") == "portable");
  CHECK(winner({kHopper, DType::f16, 72, 40}) == "hopper");
  CHECK(winner({kHopper, DType::f16, 512, 512}) == "hopper");
  CHECK(winner(Variant{kHopper, DType::f16, 512, 512}.for_pass(Pass::dq)) == "hopper");
  CHECK(winner(Variant{kHopper, DType::f16, 64, 512}.for_pass(Pass::dq)) == "portable");
  CHECK(winner(Variant{kHopper, DType::f16, 520, 512}.for_pass(Pass::dq)) == "portable");
  CHECK(winner({.architecture = kHopper,
                .head_size = 64,
                .value_size = 64,
                .features = {Feature::unaligned}}) == "portable");
  CHECK(winner({kHopper, DType::f32, 64, 64}) == "portable");
  Variant folded{
      .architecture = kHopper, .head_size = 32, .value_size = 32, .features = {Feature::pair_form}};
  CHECK(winner(folded) == "pair");
  folded.head_size = 64;
  CHECK(winner(folded) == "hopper");
  folded.features.set(Feature::key_mask);
  CHECK(winner(folded) == "pair");
  CHECK(winner({{120}, DType::f16, 64, 64}) == "portable");
}

TEST_CASE("a schedule for another family keeps a call from decoding", "[generator]") {
  Variant variant = kVariant;
  variant.features.set(Feature::decoding);
  CHECK(generate(variant, 0, {"", "stages=3"}).family == "decode");
  CHECK(generate(variant, 0, {"", "block_n=128"}).family == "hopper");
  CHECK(generate(variant, 0, {"", "ping_pong=0"}).family == "hopper");
  CHECK_THAT(refusal(variant, {"decode", "block_n=128"}), contains("16 or 32"));
  CHECK_THAT(refusal(variant, {"", "stage=3"}), contains("of the decode family has"));
  variant.features.set(Feature::i8);
  CHECK_THAT(refusal(variant, {"", "block_n=128"}), contains("16 or 32"));
}

TEST_CASE("short keys fuse the backward, unless the caller asks for its parts", "[generator]") {
  Variant variant{.architecture = kHopper,
                  .head_size = 64,
                  .value_size = 64,
                  .short_keys = short_key_bucket(4096, 77)};
  CHECK(fuses_backward(variant, {}));
  CHECK(fuses_backward(variant, {"portable", "stages=2,dqkv.stages=2"}));
  CHECK(fuses_backward(variant, {"hopper", ""}));
  CHECK_FALSE(fuses_backward(variant, {"", "dkv.stages=2"}));
  variant.short_keys = short_key_bucket(4096, 257);
  CHECK_FALSE(fuses_backward(variant, {}));
  CHECK(short_key_bucket(1, 77) == 0);
}

TEST_CASE("wide dK and dV share a kernel, unless the caller asks for their own", "[generator]") {
  Variant variant{kHopper, DType::bf16, 256, 256};
  CHECK(joins_dk_and_dv(variant, {}));
  CHECK_FALSE(joins_dk_and_dv(variant, {"", "dv.stages=2"}));
  CHECK(joins_dk_and_dv(variant, {"portable", ""}));
  variant.set_bias(Feature::staged_bias);
  CHECK_FALSE(joins_dk_and_dv(variant, {}));
  CHECK(joins_dk_and_dv(variant, {"", "dkv.stages=2"}));
  variant.head_size = 264;
  CHECK_FALSE(joins_dk_and_dv(variant, {"", "dkv.stages=2"}));
  CHECK_THAT(refusal(variant.for_pass(Pass::dk), {"", "dk.block_m=128"}), contains("of 64"));
}

TEST_CASE("each variant and schedule has its own self-contained source", "[generator]") {
  std::set<std::string> sources;
  std::size_t kernels = 0;
  for (const Variant& variant : testing::plain_variants()) {
    for (const char* const schedule : {"", "ping_pong=0", "conditional_rescale=0", "stages=1"}) {
      const std::string source = generate(variant, 0, {"", schedule}).source;
      CHECK(source == generate(variant, 0, {"hopper", schedule}).source);
      CHECK(source.find("#include") == std::string::npos);
      sources.insert(source);
      ++kernels;
    }
  }
  CHECK(sources.size() == kernels);
}

void require_fitting_schedules(const Variant& variant) {
  for (const Pass pass : {Pass::forward, Pass::dq, Pass::dkv, Pass::dk, Pass::dv, Pass::dqkv,
                          Pass::dkvq, Pass::dbias, Pass::dqkvbias, Pass::dkeybias}) {
    const Variant own = variant.for_pass(pass);
    const bool is_optional =
        is_fused(pass) || pass == Pass::dkvq || (pass == Pass::dkv && !own.fits_dk_and_dv());
    if (!is_optional && family_for(own, "") == nullptr) FAIL(entry_point_of(own));
    for (const Family* const family : families()) {
      for (int bucket = 0; bucket < bucket_count() && can_serve(*family, own); ++bucket) {
        std::vector<std::string> texts;
        Reasons reasons(texts);
        family->check_schedule(own, family->default_schedule(own, bucket), reasons);
        if (reasons.any())
          FAIL(entry_point_of(own) << " on " << name_of(own.architecture) << ": " << texts[0]);
      }
    }
  }
}

TEST_CASE("every call has schedules that fit, on every architecture", "[generator]") {
  std::mt19937 engine(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto below = [&](int count) { return static_cast<int>(engine() % count); };
  const auto size = [&] {
    return std::array{1 + below(300), 8 + 8 * below(below(2) == 0 ? 8 : 70), 64 + 64 * below(4),
                      1 + below(65536)}
        .at(below(4));
  };
  for (int i = 0; i < 30000; ++i) {
    const int head_size = size();
    Variant variant{.architecture = {std::array{60, 70, 75, 80, 86, 90, 90, 100, 120}.at(below(9))},
                    .dtype = static_cast<DType>(below(3)),
                    .head_size = head_size,
                    .value_size = below(2) == 0 ? head_size : size(),
                    .band = static_cast<BandKind>(below(3)),
                    .short_keys = short_key_bucket(99, below(512))};
    using enum Feature;
    if (below(4) != 0)
      variant.set_bias(std::array{staged_bias, direct_bias, f32_bias}.at(below(3)));
    for (const Feature rare : {boolean_mask, key_mask, softcap, dropout})
      variant.features.set(rare, below(3) == 0);
    for (const Feature form : {pair_form, decoding, few_rows})
      variant.features.set(form, below(2) == 0);
    require_fitting_schedules(variant);
  }
  SUCCEED();
}

TEST_CASE("GPUs with FlashAttention's tiles get its eight warps on a multiprocessor",
          "[generator]") {
  for (const int capability : {80, 86, 89, 120}) {
    for (const int size : {32, 64, 80, 96, 128}) {
      for (const BandKind band : {BandKind::none, BandKind::causal}) {
        for (const Pass pass : {Pass::forward, Pass::dq, Pass::dkv}) {
          const Variant variant =
              Variant{{capability}, DType::bf16, size, size, band}.for_pass(pass);
          const Kernel kernel = generate(variant, bucket_count() - 1, {});
          CAPTURE(capability, kernel.entry_point);
          CHECK(kernel.threads * kernel.blocks_per_multiprocessor >= 8 * 32);
        }
      }
    }
  }
}

TEST_CASE("buckets never fall as lengths grow, and all are used", "[generator]") {
  std::set<int> buckets;
  for (std::int64_t length = 0; length < 5000; length += 7) {
    CHECK(length_bucket(length, 900) <= length_bucket(length + 7, 900));
    CHECK(length_bucket(900, length) <= length_bucket(900, length + 7));
    buckets.insert(length_bucket(length, length));
  }
  CHECK(std::ssize(buckets) == bucket_count());
}

}  // namespace
}  // namespace attnjit::generator
