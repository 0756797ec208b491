#include "generator/emit/function_source.hpp"

#include <fmt/format.h>

namespace attnjit::generator {
namespace {

constexpr std::string_view kWrapperFile = "generated/functions.cuh";

// NVRTC has no <cmath>. A body that can end without a result is an error.
constexpr std::string_view kPrelude = R"cuda(#undef INFINITY
#undef NAN
#undef M_PI
#define INFINITY __uint_as_float(0x7f800000)
#define NAN __uint_as_float(0x7fffffff)
#define M_PI 3.14159265358979323846
#pragma nv_diag_error implicit_return_from_non_void_function
#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used
using attnjit_real = attnjit::kernel::dual::Real;
)cuda";

// What a function does not mention it cannot name, so the runtime may count on its not being used.
std::string parameters_of(std::string_view text) {
  std::string parameters;
  for (const std::string_view name : {"b", "h", "q_idx", "kv_idx"})
    parameters += fmt::format(", const int {}", mentions(text, name) ? name : "");
  return parameters;
}

std::string declarations(const FunctionCode& code, std::string_view text, bool of_score) {
  std::string lines;
  for (std::size_t i = 0; i < code.tensors.size(); ++i) {
    const auto& [name, dtype, rank] = code.tensors[i];
    if (!mentions(text, name)) continue;
    lines += fmt::format(
        "  const auto {} = attnjit::kernel::named_tensor<attnjit::kernel::Stored::{}, {}, {}>(\n"
        "      attnjit_inputs, {}, {});\n",
        name, dtype == DType::boolean ? "boolean" : name_of(dtype), rank,
        of_score ? "attnjit_real" : "float", i, of_score ? "attnjit_probe" : "nullptr");
  }
  for (std::size_t i = 0; i < code.scalars.size(); ++i) {
    const auto& [name, is_float] = code.scalars[i];
    if (!mentions(text, name)) continue;
    lines += fmt::format("  const auto {} = {}(attnjit_inputs.scalars[{}]);\n", name,
                         is_float ? "__uint_as_float" : "int", i);
  }
  return lines;
}

// What closes the text counts as its last line, so that a missing bracket is blamed on it.
void add_function(SourceText& source, const std::string& opening, std::string_view file,
                  std::string_view text) {
  const bool is_body = mentions(text, "return");
  if (!is_body) text = text.substr(0, text.find_last_not_of("; \t\n") + 1);
  source.write(kWrapperFile, opening + (is_body ? "  {\n" : "  return (\n"));
  source.write(file, fmt::format("{}\n{}}}\n", text, is_body ? "}" : ");"));
}

}  // namespace

void add_functions(SourceText& source, Config& config, const Variant& variant) {
  if (!variant.functions) return;
  const FunctionCode& code = *variant.functions;
  source.include("functions/tensor.cuh");
  if (!code.score.empty()) source.include("functions/real_math.cuh");
  source.write(kWrapperFile, fmt::format("{}struct attnjit_functions {{\n", kPrelude));
  if (!code.mask.empty()) {
    add_function(
        source,
        fmt::format(
            "DEVICE static bool mask(\n"
            "    [[maybe_unused]] const attnjit::kernel::FunctionInputs& attnjit_inputs{}) {{\n{}",
            parameters_of(code.mask), declarations(code, code.mask, false)),
        kMaskFile, code.mask);
  }
  if (!code.score.empty()) {
    add_function(
        source,
        fmt::format("DEVICE static attnjit_real score(\n"
                    "    [[maybe_unused]] const attnjit::kernel::FunctionInputs& attnjit_inputs,\n"
                    "    [[maybe_unused]] attnjit::kernel::Probe* attnjit_probe,\n"
                    "    attnjit_real score{}) {{\n"
                    "{}#define float attnjit_real\n",
                    parameters_of(code.score), declarations(code, code.score, true)),
        kScoreFile, code.score);
  }
  source.write(kWrapperFile, "#undef float\n};\n");
  config.alias("Functions", "attnjit_functions");
}

}  // namespace attnjit::generator
