#include "generator/families/portable/resources.hpp"

#include <algorithm>

#include "generator/spec/occupancy.hpp"
#include "templates/abi/arguments.h"

namespace attnjit::generator::portable {
namespace {

constexpr int kFusedPieceColumns = 32;

bool sums_slices(const Variant& variant) {
  return variant.is_wide() && !sums_score_gradients(variant.pass);
}
int warps_of(const Schedule& schedule) {
  return schedule.block_m / kStripRows / schedule.strips * (1 + schedule.paired);
}

int stage_bytes(const Variant& variant, const Schedule& s) {
  const bool key_rows = has_key_rows(variant.pass);
  const int terms = key_rows ? s.block_n * static_cast<int>(sizeof(kernel::RowTerms)) : 0;
  if (streams_chunks(variant)) {
    return std::max(
        tile_bytes(variant.dtype, s.block_m + s.block_n, chunk_columns(variant)) + terms,
        sums_slices(variant) ? tile_bytes(variant.dtype, s.block_n, slice_columns(variant)) : 0);
  }
  const int bias = key_rows ? tile_bytes(variant.dtype, s.block_n, s.block_m)
                            : tile_bytes(variant.dtype, s.block_m, s.block_n);
  return tile_bytes(variant.dtype, s.block_n, variant.head_size) +
         tile_bytes(variant.dtype, s.block_n, variant.value_size) *
             (variant.pass == Pass::dqkv ? 2 : 1) +
         (stages_bias(variant) ? bias : 0) + terms;
}

// Without the output patches.
int needed_bytes(const Variant& variant, const Schedule& s) {
  const int stages = s.stages * stage_bytes(variant, s);
  if (sums_score_gradients(variant.pass)) return stages;
  if (variant.is_wide()) {
    constexpr int kShrinkBytesPerRow = 32;
    return stages + s.span * s.block_m *
                        (s.block_n * bytes_of(variant.dtype) +
                         (variant.pass == Pass::forward ? kShrinkBytesPerRow : 0));
  }
  return stages + tile_bytes(variant.dtype, s.block_m, variant.head_size) +
         (needs_score_gradient(variant.pass)
              ? tile_bytes(variant.dtype, s.block_m, variant.value_size)
              : 0) +
         (variant.pass == Pass::dqkv ? tile_bytes(variant.dtype, s.block_m, s.block_n) : 0) +
         s.paired * 2 * s.block_m * s.block_n;
}

std::int64_t summed_columns(const Variant& variant) {
  return (writes_dq_or_dk(variant.pass) ? round_up(variant.head_size, 8) : 0) +
         (sums_values(variant.pass) ? round_up(variant.value_size, 8) : 0);
}

// Those that hold matrices. An accumulator takes one for two columns.
int matrix_registers(const Variant& variant, const Schedule& s) {
  const int bytes = bytes_of(variant.dtype);
  const int block = variant.pass == Pass::dqkv ? kFusedPieceColumns : s.block_n / (1 + s.paired);
  const int in_parts = streams_chunks(variant) && variant.dtype == DType::f32 ? 1 : 0;
  const int products =
      s.strips * (1 + int{needs_score_gradient(variant.pass)} + in_parts) * block / 2;
  // The softmax may need a strip's scores again after it has made their weights.
  const int weights = variant.pass == Pass::forward ? block * bytes / 8 : 0;
  if (sums_score_gradients(variant.pass)) return products + s.strips * block / 2;
  if (variant.is_wide()) {
    return std::max(products + weights,
                    s.strips * (slice_columns(variant) / 2 / (1 + s.paired) + block * bytes / 8));
  }
  const std::int64_t held =
      s.tile_in_registers * bytes *
      (variant.head_size + (needs_score_gradient(variant.pass) ? variant.value_size : 0)) / 8;
  return s.strips * static_cast<int>(summed_columns(variant) / 2 / (1 + s.paired) + held) +
         products + weights;
}

// Estimates, from what ptxas spills without them.
int wanted_registers(const Variant& variant, const Schedule& s) {
  const bool direct_bias = variant.has_bias() && !stages_bias(variant);
  const int direct_reads = int{direct_bias} + int{variant.has(Feature::boolean_mask)} +
                           int{variant.has(Feature::key_mask)};
  return matrix_registers(variant, s) + 40 + (variant.dtype == DType::f32 ? 56 : 0) +
         (variant.has(Feature::dropout) ? 16 : 0) + direct_reads * (8 + s.block_n / 4);
}

// Halves a field, to a multiple of its least value, unless it is there already.
bool halve(int& field, int least) {
  if (field <= least) return false;
  field = static_cast<int>(round_up(field / 2, least));
  return true;
}

}  // namespace

int tile_bytes(DType dtype, int rows, std::int64_t columns) {
  const auto row = static_cast<int>(round_up(columns * bytes_of(dtype), 32));
  const bool is_swizzled = dtype != DType::f32 && row % 128 == 0;
  return rows * (row + (is_swizzled ? 0 : 16));
}

bool uses_tensor_cores(const Variant& variant) {
  return variant.architecture.capability >= (variant.dtype == DType::f16 ? 75 : 80);
}

bool stages_bias(const Variant& variant) {
  return variant.has(Feature::staged_bias) && variant.architecture.capability >= 80 &&
         !streams_chunks(variant);
}

bool can_pair(const Variant& variant) {
  if (variant.is_wide()) return has_gradient_products(variant.pass);
  return variant.pass == Pass::dkv && variant.dtype != DType::f32 &&
         variant.head_size == variant.value_size;
}

bool streams_chunks(const Variant& variant) {
  return variant.is_wide() || sums_score_gradients(variant.pass);
}

int chunk_columns(const Variant& variant) {
  const int bytes = bytes_of(variant.dtype);
  const std::int64_t widest = std::max(variant.head_size, variant.value_size);
  return static_cast<int>(std::min<std::int64_t>(round_up(widest * bytes, 32), 128)) / bytes;
}

int slice_columns(const Variant& variant) {
  return kMostSliceColumns * 2 / bytes_of(variant.dtype);
}

Resources resources_of(const Variant& variant, const Schedule& schedule) {
  const BlockNeeds needs{warps_of(schedule), needed_bytes(variant, schedule),
                         wanted_registers(variant, schedule)};
  const bool patches = variant.is_aligned() && variant.dtype != DType::f32 &&
                       !streams_chunks(variant) &&
                       has_room_for_patches(variant.architecture, needs);
  const std::int64_t partial_columns =
      sums_slices(variant) ? round_up(summed_columns(variant), slice_columns(variant)) : 0;
  return {warps_of(schedule) * kWarpSize,
          stage_bytes(variant, schedule),
          needs.shared_bytes + (patches ? patch_bytes(needs.warps) : 0),
          patches,
          blocks_that_fit(variant.architecture, needs),
          partial_columns * schedule.block_m * static_cast<std::int64_t>(sizeof(float))};
}

void check_schedule(const Variant& variant, const Schedule& s, Reasons& reasons) {
  reasons.add_if(s.block_m % (s.strips * kStripRows) != 0,
                 "needs a block_m that is a multiple of 16 * strips");
  if (reasons.any()) return;
  check_needs(variant.architecture,
              {warps_of(s), needed_bytes(variant, s), matrix_registers(variant, s) + 16}, reasons);
  reasons.add_if(s.tile_in_registers != 0 && (variant.is_wide() || !uses_tensor_cores(variant)),
                 "holds a tile in registers only for tensor cores, and if heads are not wide");
  reasons.add_if(variant.is_sparse() && s.block_m < variant.fewest_sparse_rows(),
                 "needs a block_m of at least {} for a sparse mask", variant.fewest_sparse_rows());
  reasons.add_if(sums_slices(variant) && s.block_m > kMostWideRows,
                 "needs a block_m of at most {} for wide heads", kMostWideRows);
  reasons.add_if(s.polynomial_exp2 != 0 && variant.dtype == DType::f32,
                 "cannot have polynomial exponentials at the accuracy of f32");
  reasons.add_if(
      s.paired != 0 && !can_pair(variant),
      "pairs warps only for wide heads, or in a 16-bit dkv with equal head and value sizes");
  reasons.add_if(s.paired != 0 && (s.block_n % 32 != 0 || warps_of(s) > 16),
                 "needs a block_n that is a multiple of 32, and 16 warps at most, to pair them");
  if (variant.pass != Pass::dqkv) return;
  reasons.add_if(s.block_m != variant.short_keys, "needs a block_m of {} to hold these keys",
                 variant.short_keys);
  reasons.add_if(s.block_n % kFusedPieceColumns != 0 || s.block_n > warps_of(s) * kWarpSize,
                 "needs a block_n that is a multiple of {}, and no more than its {} threads",
                 kFusedPieceColumns, warps_of(s) * kWarpSize);
}

Schedule fitted(const Variant& variant, Schedule s) {
  const bool fused = variant.pass == Pass::dqkv;
  const auto drop_strip = [&] {
    if (!lower(s.strips, 1)) return false;
    if (!fused && s.paired == 0) halve(s.block_m, 64);
    s.paired = 0;
    return true;
  };
  // Paired warps need 16 columns each.
  const auto halve_block = [&](int least) {
    return halve(s.block_n, std::max(least, 16 << s.paired));
  };
  if (!uses_tensor_cores(variant)) s.tile_in_registers = 0;
  // Copies that pass through registers gain nothing from an early start.
  if (variant.architecture.capability < 80) s.stages = 1;
  while (wanted_registers(variant, s) > kMostRegisters &&
         (lower(s.tile_in_registers, 0) || (!fused && halve_block(32)) || drop_strip() ||
          (!fused && halve_block(16)))) {
  }
  while (needed_bytes(variant, s) > most_shared_bytes(variant.architecture) &&
         (lower(s.span, 2) || lower(s.stages, 2) || halve_block(64) ||
          (!fused && halve(s.block_m, 64)) || halve_block(32) || lower(s.stages, 1) ||
          lower(s.span, 1) ||
          (!fused && (drop_strip() || halve_block(16) || halve(s.block_m, 16))))) {
  }
  return s;
}

}  // namespace attnjit::generator::portable
