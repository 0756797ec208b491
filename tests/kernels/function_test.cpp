// Users' mask and score functions: their language, their gradients and their errors.

#include <cmath>

#include "runtime/plan/kernel_store.hpp"
#include "runtime/reference/device_functions.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/custom.hpp"

namespace attnjit::testing {
namespace {

using Index = std::int64_t;

std::string compile_error_of(const Functions& functions) {
  Attention call = reference::describe(Case().inputs());
  call.functions = functions;
  return message_of<std::invalid_argument>([&] { explain(call); });
}

// The text is CUDA C++ for the kernel and C++ for the host alike.
#define RULE(expression) \
  std::pair(#expression, [](double x) { return static_cast<double>(expression); })

TEST_CASE("every operation on a score has the right value and slope", "[functions]") {
  const std::vector<std::pair<std::string, double (*)(double)>> rules{
      RULE(-x + 2 * x - x / 3),
      RULE(1 / x),
      RULE(x * x / (x + 1)),
      RULE(exp(x)),
      RULE(exp2(x)),
      RULE(expm1(x)),
      RULE(log(x)),
      RULE(log2(x)),
      RULE(log10(x)),
      RULE(log1p(x)),
      RULE(sqrt(x)),
      RULE(sin(x)),
      RULE(cos(x)),
      RULE(tan(x)),
      RULE(asin(x)),
      RULE(acos(x)),
      RULE(atan(x)),
      RULE(sinh(x)),
      RULE(cosh(x)),
      RULE(tanh(x)),
      RULE(erf(x)),
      RULE(erfc(x)),
      RULE(fabs(x - 0.5)),
      RULE(x * floor(7 * x)),
      RULE(x * ceil(7 * x)),
      RULE(trunc(9 * x) + rint(9 * x) + round(9 * x)),
      RULE(pow(x, 2.5)),
      RULE(pow(3, x)),
      RULE(pow(x, x)),
      RULE(fmod(7 * x, 1 + x)),
      RULE(fmax(x, 0.5) + fmin(x * x, 0.3)),
      RULE(x > 0.5 ? x : 2),
      RULE(x * int(9 * x)),
      {"rsqrtf(x)", [](double x) { return 1 / sqrt(x); }},
      {"fmaf(x, x, x)", [](double x) { return x * x + x; }},
      {"__expf(x) + __logf(x) + __sinf(x) * __cosf(x)",
       [](double x) { return exp(x) + log(x) + sin(x) * cos(x); }},
      {"x + sqrtf(float(0))", [](double x) { return x; }}};
  std::string text = "float x = score;\nswitch (q_idx) {\n";
  for (std::size_t i = 0; i < rules.size(); ++i)
    text += fmt::format("case {}: return {};\n", i, rules[i].first);
  reference::Inputs inputs = Case().inputs();
  inputs.options.functions.score = text + "}\nreturn NAN;";
  const reference::RowFunctions on_device = reference::functions_on_device(inputs);
  for (Index i = 0; i < std::ssize(rules); ++i) {
    const auto& [name, twin] = rules[i];
    const std::vector<reference::FunctionResult> given{{0.0625}, {0.375}, {0.8125}};
    std::vector<reference::FunctionResult> found = given;
    on_device(0, 0, i, found);
    for (std::size_t j = 0; j < given.size(); ++j) {
      const double x = given[j].score;
      const double slope = (twin(x + 1e-6) - twin(x - 1e-6)) / 2e-6;
      CAPTURE(name, x);
      CHECK(std::abs(found[j].score - twin(x)) < 4e-6 * (1 + std::abs(twin(x))));
      CHECK(std::abs(found[j].slope - slope) < 1e-5 * (1 + std::abs(slope)));
    }
  }
}

#undef RULE

TEST_CASE("a score function may be NaN, and so may its slope, where a mask hides it",
          "[functions]") {
  reference::Inputs inputs =
      Case{.queries = 150, .keys = 150, .causal = Causal::top_left}.training();
  inputs.options.family = GENERATE("", "portable");
  inputs["key_mask"] = booleans({1, 150}, [](Index, Index key) { return key != 7; });
  add_mask(inputs, "kv_idx != 9", [](Position at) { return at.kv_idx != 9; });
  add_score(inputs, "score * (kv_idx == 7 || kv_idx == 9 ? NAN : rsqrtf(q_idx - kv_idx + 1))",
            [](double score, Position at) { return score / std::sqrt(at.q_idx - at.kv_idx + 1); });
  check_closely(inputs, run(inputs));
}

TEST_CASE("a score of minus infinity has no gradient, whatever its slope", "[functions]") {
  reference::Inputs inputs = Case{.queries = 40, .keys = 70}.training();
  inputs.options.family = GENERATE("", "portable");
  add_score(inputs, "score + logf(kv_idx % 3 == 1 ? score - score : 1.f)",
            [](double score, Position at) { return at.kv_idx % 3 == 1 ? -INFINITY : score; });
  check_closely(inputs, run(inputs));
}

TEST_CASE("tensors of every type are read within their bounds, and values change without a compile",
          "[functions]") {
  const auto inputs_with = [](int width, float gain, Index length) {
    reference::Inputs inputs = Case{.queries = 140, .keys = 200}.inputs();
    std::vector<Index> documents(length);
    for (Index i = 0; i < length; ++i) documents[i] = i / 60 << 33;
    inputs["tensors.document"] = HostTensor::of_integers(DType::i64, {length}, documents);
    inputs["tensors.shift"] = HostTensor::of_integers(DType::i32, {}, {5});
    inputs["tensors.open"] =
        booleans({2, 3}, [](Index row, Index column) { return row == column; });
    const HostTensor half = inputs["tensors.half"] = HostTensor::random(DType::f16, {4}, 1);
    const HostTensor wide = inputs["tensors.wide"] =
        HostTensor::random(DType::bf16, {1, 1, 1, 2, 4}, 2);
    inputs.options.functions.scalars = {{"width", width}, {"gain", gain}};
    const auto within = [](Index index, Index size) {
      return std::clamp<Index>(index, 0, size - 1);
    };
    add_mask(inputs,
             "// Comments, CRLF and several returns.\r\nif (open[q_idx - 9][kv_idx - width]) "
             "return true;\r\n"
             "return document[q_idx - shift] == document[kv_idx];",
             [=](Position at) {
               return within(at.q_idx - 9, 2) == within(at.kv_idx - width, 3) ||
                      documents[within(at.q_idx - 5, length)] ==
                          documents[within(at.kv_idx, length)];
             });
    add_score(inputs,
              "gain * score + half[kv_idx % half.size(0)] + wide[b][h][7][q_idx % 2][-1LL << 40]; ",
              [=](double score, Position at) {
                return gain * score + half.get(at.kv_idx % 4) + wide.get(at.q_idx % 2 * 4);
              });
    return inputs;
  };
  check_closely(inputs_with(20, 0.5F, 200), run(inputs_with(20, 0.5F, 200)));
  const int compiles = runtime::compile_count();
  reference::Inputs other = inputs_with(150, -1.25F, 130);
  std::swap(other.options.functions.scalars[0], other.options.functions.scalars[1]);
  check_closely(other, run(other));
  CHECK(runtime::compile_count() == compiles);
}

TEST_CASE("a tensor's gradient is that of the same tensor as a bias, at any magnitude",
          "[functions]") {
  const float magnitude = GENERATE(1.F, 0x1p-80F, 0x1p80F);
  reference::Inputs as_bias = Case{.batch = 2,
                                   .queries = 70,
                                   .keys = 90,
                                   .heads = 2,
                                   .head_size = 16,
                                   .dtype = DType::f32,
                                   .causal = Causal::bottom_right}
                                  .training();
  refill(as_bias["grad_out"], [=](Index, Index, float x) { return x * magnitude; });
  as_bias.options.dropout = {0.25F, 3};
  reference::Inputs as_table = as_bias;
  as_table["tensors.table"] = as_bias["bias"] = HostTensor::random(DType::f32, {2, 70, 90}, 5);
  as_table.options.functions.score =
      "score + 0.25f * table[h][q_idx][kv_idx] + table[h][q_idx][kv_idx] * 0.75f";
  Tensors outputs = run(as_table);
  CHECK(same_bits(outputs, run(as_table)));
  outputs["grad_bias"] = outputs.at("grad_tensors.table");
  check(as_bias, outputs);
}

TEST_CASE("a compile error points at the user's own text", "[functions]") {
  const std::string misspelt =
      compile_error_of({.mask = "int near = 3;\nreturn q_idx - kvidx > near;"});
  CHECK_THAT(misspelt, contains("mask function(2): error") && contains("\"kvidx\" is undefined") &&
                           contains("return q_idx - kvidx > near;") && !contains(".cuh"));
  CHECK_THAT(compile_error_of({.score = "(score + 1"}), contains("score function("));
  CHECK_THAT(compile_error_of({.mask = "if (q_idx > 3) return true;"}), contains("missing return"));
  CHECK_THAT(compile_error_of({.mask = "q_idx = kv_idx"}), contains("mask function(1)"));
  CHECK_THAT(compile_error_of({.mask = "q_idx > 1; kv_idx > 1"}), contains("mask function(1)"));
  // Either would lose the derivative.
  CHECK_THAT(compile_error_of({.score = "double x = score; return x;"}),
             contains("score function(1)"));
  CHECK_THAT(compile_error_of({.score = "(double)score"}), contains("score function(1)"));
}

std::string repeated(std::string_view text, int count) {
  std::string whole;
  for (int i = 0; i < count; ++i) whole += text;
  return whole;
}

TEST_CASE("text that nests too deeply is refused before anything compiles", "[functions]") {
  const auto [opening, closing] =
      GENERATE(table<std::string, std::string>({{"(", ")"},
                                                {"t[", "]"},
                                                {"{", "}"},
                                                {"(", ""},
                                                {"!", ""},
                                                {"- /**/ ", ""},
                                                {"(int)", ""},
                                                {"b ? h : ", ""},
                                                {"b ? ", " : h"},
                                                {"b = ", ""},
                                                {"if (b) ", ""},
                                                {"if (b) {} else ", ""}}));
  CAPTURE(opening);
  const std::string text = repeated(opening, 4000) + "b" + repeated(closing, 4000);
  CHECK_THAT(compile_error_of({.mask = text}),
             contains("mask function: expected 2000 levels of nesting at most"));
}

TEST_CASE("long text that does not nest is taken", "[functions]") {
  for (const char* const part : {"!b || h == 1 || ", "(b) - ", "-1, ", "if (b) { h = b ? 1 : 2; } ",
                                 "// (((\n", "a::b + "}) {
    CAPTURE(part);
    CHECK_NOTHROW(generator::SharedCode({repeated(part, 2100), "", {}, {}}));
  }
}

TEST_CASE("nesting that only macros show does not overflow the compiler's stack", "[functions]") {
  const std::string text =
      "#define N " + repeated("!", 100) + "\nreturn " + repeated("N ", 100) + "unknown;";
  CHECK_THAT(compile_error_of({.mask = text}), contains("unknown"));
}

TEST_CASE("names and sizes are checked before anything compiles", "[functions]") {
  const Input table{nullptr, DType::f32, {4}};
  const auto refusal = [](const std::vector<NamedInput>& tensors,
                          const std::vector<NamedScalar>& scalars = {}) {
    return compile_error_of({.mask = "true", .tensors = tensors, .scalars = scalars});
  };
  const int compiles = runtime::compile_count();
  CHECK_THAT(refusal({{"a = 1; int c", table}}), contains("letters, digits and underscores"));
  CHECK_THAT(refusal({{"q_idx", table}}), contains("q_idx: expected another name"));
  CHECK_THAT(refusal({{"t", table}}, {{"t", 1}}), contains("found two"));
  CHECK_THAT(refusal({}, {{"n", std::int64_t{1} << 31}}), contains("n: expected an int of 32"));
  CHECK_THAT(refusal(std::vector<NamedInput>(17)), contains("16 named tensors at most"));
  CHECK_THAT(refusal({{"t", {nullptr, DType::f32, {1, 1, 1, 1, 1, 1}}}}),
             contains("5 axes at most"));
  CHECK_THAT(refusal({{"t", {nullptr, DType::f32, {3, 0}}}}), contains("t: expected an element"));
  CHECK_THAT(refusal({{"t", {nullptr, DType::f32, {2, 1 << 30}}}}), contains("strides below 2^32"));
  CHECK_THAT(compile_error_of({.scalars = {{"width", 1}}}),
             contains("expected a mask or score function"));
  CHECK_THAT(compile_error_of({.mask = std::string(70000, ' ')}), contains("65536 bytes at most"));
  CHECK_THAT(compile_error_of({.mask = "true // \xff"}), contains("UTF-8"));
  CHECK(runtime::compile_count() == compiles);
}

}  // namespace
}  // namespace attnjit::testing
