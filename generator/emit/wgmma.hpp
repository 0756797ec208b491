// Writes ptx::wgmma for the widths that a kernel uses. Its instruction names every register of the
// accumulator, so no template can.
#pragma once

#include <set>
#include <string>
#include <utility>

#include "generator/spec/variant.hpp"

namespace attnjit::generator {

enum class LeftOperand { descriptor, registers };

// By the columns of their results.
using Products = std::set<std::pair<int, LeftOperand>>;

// Those that make a pass's scores, and those that add to its results.
Products usual_products(const Variant& variant, int score_columns, bool tile_in_registers);

// For e4m3 and i8, they are named wgmma_bytes, and transpose nothing.
std::string wgmma_wrappers(DType dtype, const Products& products);

}  // namespace attnjit::generator
