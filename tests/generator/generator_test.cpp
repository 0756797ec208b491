#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

#include "generator/hopper.hpp"
#include "generator/schedule_table.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/shipped.hpp"

namespace attnjit::generator {
namespace {

using testing::contains;

constexpr Variant kVariant{kHopper, DType::bf16, 128, 128, MaskKind::causal};

std::string refusal(const Variant& variant, const Overrides& overrides = {}) {
  return testing::message_of<std::invalid_argument>([&] { generate(variant, 0, overrides); });
}

TEST_CASE("a variant has one JSON form", "[generator]") {
  Variant variant = kVariant.for_pass(Pass::dq);
  variant.ragged = variant.dropout = true;
  CHECK(nlohmann::json(variant).dump() ==
        R"({"architecture":"sm_90a","dtype":"bf16","features":["ragged","dropout"],)"
        R"("head_size":128,"mask":"causal","pass":"dq","value_size":128})");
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
  const Schedule unusual{256, 48, 5, 2, 1, 0, 0, 3};
  CHECK(with_overrides({}, Pass::forward, to_text(unusual, Pass::forward)) == unusual);
  const char* const text = " block_n = 64 , stages=3, dq.chained=1,";
  CHECK(with_overrides({}, Pass::forward, text) == Schedule{.block_n = 64, .stages = 3});
  CHECK(with_overrides({}, Pass::dq, text) == Schedule{.chained = 1});
}

TEST_CASE("a bad schedule is refused with its cause", "[generator]") {
  const auto with = [](const char* schedule) { return refusal(kVariant, {"", schedule}); };
  CHECK_THAT(with("blockn=64"), contains("unknown field 'blockn'") && contains("block_n"));
  CHECK_THAT(with("dx.stages=2"), contains("unknown pass 'dx'") && contains("dkv"));
  CHECK_THAT(with("dq.polynomial_exp2=2"), contains("the dq pass has block_m"));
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

TEST_CASE("a variant that no family serves gets every reason", "[generator]") {
  CHECK_THAT(refusal({{80}, DType::f32, 72, 40, MaskKind::none}),
             contains("found sm_80") && contains("found f32") && contains("found 72") &&
                 contains("found 40"));
  CHECK_THAT(refusal(kVariant, {"portable", ""}), contains("'portable'"));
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

TEST_CASE("every combination of features has a schedule that fits", "[generator]") {
  for (int bits = 0; bits < 1 << 11; ++bits) {
    const auto field = [bits](int first, int count) { return bits >> first & ((1 << count) - 1); };
    const Variant variant{.architecture = kHopper,
                          .head_size = 64 + 64 * field(0, 2),
                          .value_size = 64 + 64 * field(2, 2),
                          .mask = static_cast<MaskKind>(field(4, 1)),
                          .bias = static_cast<BiasKind>(field(5, 2)),
                          .boolean_mask = field(7, 1) != 0,
                          .key_mask = field(8, 1) != 0,
                          .softcap = field(9, 1) != 0,
                          .dropout = field(10, 1) != 0};
    for (const Pass pass :
         {Pass::forward, Pass::dq, Pass::dkv, Pass::dk, Pass::dv, Pass::dbias, Pass::dkeybias}) {
      if (pass == Pass::dkv && !hopper::fuses_dk_and_dv(variant)) continue;
      const Variant own = variant.for_pass(pass);
      for (int bucket = 0; bucket < bucket_count(); ++bucket) {
        if (!hopper::reasons_to_decline(own, shipped_schedule(own, bucket)).empty())
          FAIL(entry_point_of(own));
      }
    }
  }
  SUCCEED();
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
