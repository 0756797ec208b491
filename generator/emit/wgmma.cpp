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

std::string wgmma_wrapper(DType dtype, int columns, LeftOperand left) {
  const bool in_registers = left == LeftOperand::registers;
  const int outputs = columns / 2;
  const int b = outputs + (in_registers ? 4 : 1);
  return fmt::format(
      R"cuda(namespace attnjit::kernel::ptx {{
template <bool kTransposeB, bool kTransposeA = false>
DEVICE void wgmma(float (&d)[{outputs}], {a_parameter}, u64 b, bool accumulate) {{
  asm volatile(
      "{{\n.reg .pred accumulate;\nsetp.ne.b32 accumulate, %{accumulate}, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{type}.{type} {{{d}}},"
      " {a}, %{b}, accumulate, 1, 1, {transpose_a}%{transpose_b};\n}}"
      : {d_bindings}
      : {a_bindings}, "l"(b), "r"(int(accumulate)), "n"(int(kTransposeB)), "n"(int(kTransposeA)));
}}
}}
)cuda",
      fmt::arg("outputs", outputs), fmt::arg("columns", columns), fmt::arg("type", name_of(dtype)),
      fmt::arg("d", numbered("%{}", 0, outputs)),
      fmt::arg("d_bindings", numbered(R"("+f"(d[{}]))", 0, outputs)),
      fmt::arg("a_parameter", in_registers ? "const u32 (&a)[4]" : "u64 a"),
      fmt::arg("a", in_registers ? "{" + numbered("%{}", outputs, 4) + "}"
                                 : numbered("%{}", outputs, 1)),
      fmt::arg("a_bindings", in_registers ? numbered(R"("r"(a[{}]))", 0, 4) : R"("l"(a))"),
      fmt::arg("transpose_a", in_registers ? "" : fmt::format("%{}, ", b + 3)), fmt::arg("b", b),
      fmt::arg("accumulate", b + 1), fmt::arg("transpose_b", b + 2));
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

}  // namespace attnjit::generator
