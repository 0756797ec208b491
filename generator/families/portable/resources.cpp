#include "generator/families/portable/resources.hpp"

#include <algorithm>

#include "generator/families/portable/tangents.hpp"
#include "generator/spec/eight_bit.hpp"
#include "generator/spec/occupancy.hpp"
#include "templates/portable/layout.h"

namespace attnjit::generator::portable {
namespace {

using kernel::portable::kFusedStepColumns;
using kernel::portable::kSummedColumns;

bool sums_slices(const Variant& variant) {
  return variant.is_wide() && !sums_score_gradients(variant.pass);
}

int warps_of(const Schedule& schedule) {
  return schedule.block_m / kStripRows / schedule.strips * (1 + schedule.paired);
}

int shared_bytes(const Variant& variant, const Schedule& s, bool epilogue_buffers,
                 bool crossed = false) {
  if (reads_tangents(variant.pass)) return tangent_shared_bytes(variant, s, epilogue_buffers);
  if (streams_chunks(variant)) {
    const kernel::portable::ChunkedSizes sizes{.element_bytes = bytes_of(variant.dtype),
                                               .chunk_columns = chunk_columns(variant),
                                               .slice_columns = slice_columns(variant),
                                               .block_m = s.block_m,
                                               .block_n = s.block_n,
                                               .stages = s.stages,
                                               .span = sums_slices(variant) ? s.span : 0,
                                               .key_rows = has_key_rows(variant.pass),
                                               .paired = s.paired != 0,
                                               .is_forward = variant.pass == Pass::forward};
    return chunked_layout_of(sizes).bytes;
  }
  const kernel::portable::Sizes sizes{.element_bytes = bytes_of(variant.dtype),
                                      .head_size = halves_in_head(variant),
                                      .value_size = static_cast<int>(variant.value_size),
                                      .value_slab_rows = value_slab_rows(variant),
                                      .block_m = s.block_m,
                                      .block_n = s.block_n,
                                      .stages = s.stages,
                                      .epilogue_buffers = epilogue_buffers ? warps_of(s) : 0,
                                      .key_rows = has_key_rows(variant.pass),
                                      .score_gradient = needs_score_gradient(variant.pass),
                                      .staged_bias = stages_bias(variant),
                                      .swapped_factors = s.sliced != 0 ? 2 : s.paired,
                                      .crossed = crossed,
                                      .fused = variant.pass == Pass::dqkv};
  return layout_of(sizes).bytes;
}

std::int64_t summed_columns(const Variant& variant) {
  return (writes_dq_or_dk(variant.pass) ? round_up(variant.head_size, 8) : 0) +
         (sums_values(variant.pass) ? round_up(variant.value_size, 8) : 0);
}

int slices_of(const Variant& variant) {
  return static_cast<int>(summed_columns(variant) / kSummedColumns);
}

// Of one warp, added up over its strips.
int own_summed_columns(const Variant& variant, const Schedule& s) {
  if (s.sliced == 0) return s.strips * static_cast<int>(summed_columns(variant)) / (1 + s.paired);
  return kSummedColumns *
         kernel::portable::summed_strips(s.block_m / kStripRows, warps_of(s), slices_of(variant));
}

// Those that hold matrices. An accumulator takes one for two columns.
int matrix_registers(const Variant& variant, const Schedule& s) {
  if (reads_tangents(variant.pass)) return tangent_registers(variant, s);
  const int bytes = bytes_of(variant.dtype);
  const int block = variant.pass == Pass::dqkv ? kFusedStepColumns : s.block_n / (1 + s.paired);
  const int in_parts = streams_chunks(variant) && variant.dtype == DType::f32 ? 1 : 0;
  const int products =
      s.strips * (1 + int{needs_score_gradient(variant.pass)} + in_parts) * block / 2;
  // The softmax may need a strip's scores again after it has made their weights.
  const int weights = variant.pass == Pass::forward
                          ? block * (variant.has_eight_bit_products() ? 1 : bytes) / 8
                          : 0;
  if (sums_score_gradients(variant.pass)) return products + s.strips * block / 2;
  if (variant.is_wide()) {
    return std::max(products + weights,
                    s.strips * (slice_columns(variant) / 2 / (1 + s.paired) + block * bytes / 8));
  }
  const std::int64_t held =
      s.tile_in_registers * bytes *
      (halves_in_head(variant) + (needs_score_gradient(variant.pass) ? variant.value_size : 0)) / 8;
  return own_summed_columns(variant, s) / 2 + s.strips * static_cast<int>(held) + products +
         weights;
}

// Estimates, from what ptxas spills without them.
int wanted_registers(const Variant& variant, const Schedule& s) {
  const bool direct_bias = variant.has_bias() && !stages_bias(variant);
  const int direct_reads = int{direct_bias} + int{variant.has(Feature::boolean_mask)} +
                           int{variant.has(Feature::key_mask)};
  // A forward in tf32 does not split its factors, and gains from one more block on a
  // multiprocessor.
  const int of_floats = variant.pass == Pass::forward && variant.has(Feature::tf32) ? 8 : 56;
  return matrix_registers(variant, s) + 40 + (variant.dtype == DType::f32 ? of_floats : 0) +
         (variant.has(Feature::dropout) ? 16 : 0) + direct_reads * (8 + s.block_n / 4);
}

// Halves a field, to a multiple of its least value, unless it is there already.
bool halve(int& field, int least) {
  if (field <= least) return false;
  field = static_cast<int>(round_up(field / 2, least));
  return true;
}

}  // namespace

bool uses_tensor_cores(const Variant& variant) {
  return variant.architecture.capability >= (variant.dtype == DType::f16 ? 75 : 80);
}

bool stages_bias(const Variant& variant) {
  return variant.has(Feature::staged_bias) && variant.architecture.capability >= 80 &&
         !streams_chunks(variant) && !variant.has_eight_bit_products();
}

bool can_pair(const Variant& variant) {
  if (variant.is_wide()) return has_gradient_products(variant.pass);
  return variant.pass == Pass::dkv && variant.dtype != DType::f32 &&
         variant.head_size == variant.value_size;
}

bool can_slice(const Variant& variant) {
  return variant.pass == Pass::dkv && !variant.is_wide() && is_half(variant.dtype) &&
         uses_tensor_cores(variant) && variant.head_size % kSummedColumns == 0 &&
         variant.value_size % kSummedColumns == 0;
}

bool can_cross(const Variant& variant) {
  return is_one_gradient(variant.pass) && needs_score_gradient(variant.pass) &&
         !variant.is_wide() && is_half(variant.dtype) && uses_tensor_cores(variant) &&
         variant.head_size == variant.value_size;
}

bool crosses(const Variant& variant, const Schedule& s) {
  constexpr int kMostWarps = 14;  // each two take a named barrier for this, and one for their sums
  return s.crossed != 0 && can_cross(variant) && s.strips == 1 && s.tile_in_registers == 0 &&
         s.block_m % (2 * kStripRows) == 0 && warps_of(s) <= kMostWarps &&
         shared_bytes(variant, s, false, true) <= most_shared_bytes(variant.architecture);
}

bool streams_chunks(const Variant& variant) {
  return variant.is_wide() || (sums_score_gradients(variant.pass) && !reads_tangents(variant.pass));
}

int chunk_columns(const Variant& variant) {
  const int bytes = bytes_of(variant.dtype);
  const std::int64_t widest = std::max(variant.head_size, variant.value_size);
  return static_cast<int>(std::min<std::int64_t>(
             round_up(widest * bytes, kernel::warp_mma::kStepBytes), kernel::kSwizzleBytes)) /
         bytes;
}

int slice_columns(const Variant& variant) {
  return kMostSliceColumns * 2 / bytes_of(variant.dtype);
}

Resources resources_of(const Variant& variant, const Schedule& schedule) {
  const bool crossed = crosses(variant, schedule);
  const BlockNeeds needs{warps_of(schedule), shared_bytes(variant, schedule, false, crossed),
                         wanted_registers(variant, schedule)};
  const bool has_buffers = variant.is_aligned() && variant.dtype != DType::f32 &&
                           !streams_chunks(variant) &&
                           has_room_for_epilogue_buffers(variant.architecture, needs);
  const std::int64_t partial_columns =
      sums_slices(variant) ? round_up(summed_columns(variant), slice_columns(variant)) : 0;
  return {warps_of(schedule) * kWarpSize, shared_bytes(variant, schedule, has_buffers, crossed),
          has_buffers, blocks_that_fit(variant.architecture, needs),
          partial_columns * schedule.block_m * static_cast<std::int64_t>(sizeof(float))};
}

void check_schedule(const Variant& variant, const Schedule& s, Reasons& reasons) {
  reasons.add_if(s.block_m % (s.strips * kStripRows) != 0,
                 "needs a block_m that is a multiple of 16 * strips");
  check_eight_bit_schedule(variant, s, reasons);
  reasons.add_if(variant.has_eight_bit_products() && s.strips + s.late_loads > 1,
                 "needs one strip and no late loads for 8-bit products");
  if (reasons.any()) return;
  check_needs(variant.architecture,
              {warps_of(s), shared_bytes(variant, s, false), matrix_registers(variant, s) + 16},
              reasons);
  reasons.add_if(s.tile_in_registers != 0 && (variant.is_wide() || !uses_tensor_cores(variant)),
                 "holds a tile in registers only for tensor cores, and if heads are not wide");
  reasons.add_if(variant.is_sparse() && s.block_m < variant.fewest_sparse_rows(),
                 "needs a block_m of at least {} for a sparse mask", variant.fewest_sparse_rows());
  reasons.add_if(sums_slices(variant) && s.block_m > kMostWideRows,
                 "needs a block_m of at most {} for wide heads", kMostWideRows);
  reasons.add_if(s.polynomial_exp2 != 0 && variant.dtype == DType::f32,
                 "cannot have polynomial exponentials at the accuracy of f32");
  reasons.add_if(s.paired != 0 && s.sliced == 0 && !can_pair(variant),
                 "pairs warps only for wide heads, with sliced sums, or in a 16-bit dkv with equal "
                 "head and value sizes");
  reasons.add_if(s.sliced != 0 && (!can_slice(variant) || warps_of(s) < slices_of(variant)),
                 "slices its sums only on 16-bit tensor cores, with sizes up to 256 that are "
                 "multiples of {0}, and a warp for every {0} columns",
                 kSummedColumns);
  reasons.add_if(s.paired != 0 && (s.block_n % 32 != 0 || warps_of(s) > 16),
                 "needs a block_n that is a multiple of 32, and 16 warps at most, to pair them");
  if (variant.pass != Pass::dqkv) return;
  reasons.add_if(s.block_m != variant.short_keys, "needs a block_m of {} to hold these keys",
                 variant.short_keys);
  reasons.add_if(s.block_n % kFusedStepColumns != 0 || s.block_n > warps_of(s) * kWarpSize,
                 "needs a block_n that is a multiple of {}, and no more than its {} threads",
                 kFusedStepColumns, warps_of(s) * kWarpSize);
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
    return !variant.has_eight_bit_products() && halve(s.block_n, std::max(least, 16 << s.paired));
  };
  if (!uses_tensor_cores(variant)) s.tile_in_registers = 0;
  // Copies that pass through registers gain nothing from an early start.
  if (variant.architecture.capability < 80) s.stages = 1;
  while (wanted_registers(variant, s) > kMostRegisters &&
         (lower(s.tile_in_registers, 0) || (!fused && halve_block(32)) || drop_strip() ||
          (!fused && halve_block(16)))) {
  }
  while (shared_bytes(variant, s, false) > most_shared_bytes(variant.architecture) &&
         (lower(s.span, 2) || lower(s.stages, 2) || halve_block(64) ||
          (!fused && halve(s.block_m, 64)) || halve_block(32) || lower(s.stages, 1) ||
          lower(s.span, 1) ||
          (!fused && (drop_strip() || halve_block(16) || halve(s.block_m, 16))))) {
  }
  return s;
}

}  // namespace attnjit::generator::portable
