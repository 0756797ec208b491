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

// For e4m3, they are named wgmma_bytes, and transpose nothing.
std::string wgmma_wrappers(DType dtype, const Products& products);

// A wgmma_bytes in e4m3 or i8, whose sums are plain words. Were they floats, ptxas would serialise
// a kernel that takes the same registers for a narrower product.
std::string byte_scores_wrapper(DType dtype, int columns, LeftOperand left);

}  // namespace attnjit::generator
