#include "generator/emit/wgmma.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace attnjit::generator {
namespace {

// `pattern` filled with each of `count` numbers from `first` on, separated by commas.
std::string numbered(std::string_view pattern, int first, int count) {
  std::vector<std::string> items;
  for (int i = first; i < first + count; ++i)
    items.push_back(fmt::format(fmt::runtime(pattern), i));
  return fmt::format("{}", fmt::join(items, ", "));
}

std::string wgmma_wrapper(DType dtype, int columns, LeftOperand left, bool sums_are_bits = false) {
  const bool in_registers = left == LeftOperand::registers;
  const bool has_bytes = !is_half(dtype);
  const bool is_integer = dtype == DType::i8;
  const int outputs = columns / 2;
  const int b = outputs + (in_registers ? 4 : 1);
  const std::string transposes =
      in_registers ? fmt::format(", %{}", b + 2) : fmt::format(", %{}, %{}", b + 3, b + 2);
  return fmt::format(
      R"cuda(namespace attnjit::kernel::ptx {{
{opening}({sum} (&d)[{outputs}], {a_parameter}, u64 b, bool accumulate) {{
  asm volatile(
      "{{\n.reg .pred accumulate;\nsetp.ne.b32 accumulate, %{accumulate}, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.{sum_type}.{type}.{type} {{{d}}},"
      " {a}, %{b}, accumulate{signs}{transposes};\n}}"
      : {d_bindings}
      : {a_bindings}, "l"(b), "r"(int(accumulate)){transpose_bindings});
}}
}}
)cuda",
      fmt::arg("opening",
               has_bytes
                   ? "DEVICE void wgmma_bytes"
                   : "template <bool kTransposeB, bool kTransposeA = false>\nDEVICE void wgmma"),
      fmt::arg("sum", sums_are_bits ? "u32" : "float"),
      fmt::arg("sum_type", is_integer ? "s32" : "f32"), fmt::arg("outputs", outputs),
      fmt::arg("columns", columns), fmt::arg("depth", has_bytes ? 32 : 16),
      fmt::arg("type", is_integer ? "s8" : name_of(dtype)),
      fmt::arg("d", numbered("%{}", 0, outputs)),
      fmt::arg("d_bindings",
               numbered(sums_are_bits ? R"("+r"(d[{}]))" : R"("+f"(d[{}]))", 0, outputs)),
      fmt::arg("a_parameter", in_registers ? "const u32 (&a)[4]" : "u64 a"),
      fmt::arg("a", in_registers ? "{" + numbered("%{}", outputs, 4) + "}"
                                 : numbered("%{}", outputs, 1)),
      fmt::arg("a_bindings", in_registers ? numbered(R"("r"(a[{}]))", 0, 4) : R"("l"(a))"),
      fmt::arg("b", b), fmt::arg("accumulate", b + 1),
      fmt::arg("signs", is_integer ? "" : ", 1, 1"),
      fmt::arg("transposes", has_bytes ? "" : transposes),
      fmt::arg("transpose_bindings",
               has_bytes ? "" : R"(, "n"(int(kTransposeB)), "n"(int(kTransposeA)))"));
}

}  // namespace

Products usual_products(const Variant& variant, int score_columns, bool tile_in_registers) {
  Products products{
      {score_columns, tile_in_registers ? LeftOperand::registers : LeftOperand::descriptor}};
  if (writes_dq_or_dk(variant.pass)) products.emplace(variant.head_size, LeftOperand::registers);
  if (sums_values(variant.pass)) products.emplace(variant.value_size, LeftOperand::registers);
  return products;
}

std::string wgmma_wrappers(DType dtype, const Products& products) {
  std::string text;
  for (const auto& [columns, left] : products) text += wgmma_wrapper(dtype, columns, left);
  return text;
}

std::string byte_scores_wrapper(DType dtype, int columns, LeftOperand left) {
  return wgmma_wrapper(dtype, columns, left, true);
}

}  // namespace attnjit::generator
