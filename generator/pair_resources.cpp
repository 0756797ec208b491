#include "generator/pair_resources.hpp"

#include "generator/occupancy.hpp"
#include "generator/portable_resources.hpp"
#include "templates/arguments.h"

namespace attnjit::generator::pair {
namespace {

using portable::kStripRows;
using portable::tile_bytes;

constexpr int kTermBytes = sizeof(kernel::RowTerms);
constexpr int kAddendBytes = 8;
constexpr int kFlagBytes = 16;

int warps_of(const Variant& variant, const Schedule& s) {
  return s.block_m / kStripRows / s.strips *
         (variant.pass == Pass::dbias ? s.block_n / kWarpColumns : s.entries / s.warp_entries);
}

// As templates/pair/blocks.cuh and bias_gradient.cuh lay it out, without the output patches.
int needed_bytes(const Variant& variant, const Schedule& s) {
  const auto matrices = [&](int rows, bool has_values) {
    return tile_bytes(variant.dtype, rows, variant.head_size) +
           (has_values ? tile_bytes(variant.dtype, rows, variant.value_size) : 0);
  };
  const bool key_rows = has_key_rows(variant.pass);
  const int bias = variant.bias == BiasKind::none
                       ? 0
                       : tile_bytes(variant.bias_dtype(), key_rows ? s.block_n : s.block_m,
                                    key_rows ? s.block_m : s.block_n);
  const int block = matrices(s.block_n, true) + s.block_n * (key_rows ? kTermBytes : kAddendBytes);
  const int resident = matrices(s.block_m, needs_score_gradient(variant.pass));
  if (variant.pass == Pass::dbias)
    return bias + s.stages * (resident + s.block_m * kTermBytes + block);
  return s.entries * resident + s.stages * (s.entries * block + bias) + kFlagBytes;
}

// Those that hold matrices from one block to the next.
int matrix_registers(const Variant& variant, const Schedule& s) {
  const Pass pass = variant.pass;
  const std::int64_t sums = (writes_dq_or_dk(pass) ? variant.head_size : 0) +
                            (sums_values(pass) ? variant.value_size : 0) +
                            (pass == Pass::dbias ? 2 * kWarpColumns : 0);
  const std::int64_t resident = round_up(variant.head_size, 16) +
                                (needs_score_gradient(pass) ? round_up(variant.value_size, 16) : 0);
  return s.warp_entries * s.strips *
         static_cast<int>(sums / 2 + s.tile_in_registers * resident / 4);
}

// Estimates, from what ptxas spills without them.
int wanted_registers(const Variant& variant, const Schedule& s) {
  constexpr int kForRows = 6;
  constexpr int kForStep = 20;
  return matrix_registers(variant, s) + s.strips * (s.warp_entries * kForRows + kForStep) + 80;
}

}  // namespace

Resources resources_of(const Variant& variant, const Schedule& schedule) {
  const BlockNeeds needs{warps_of(variant, schedule), needed_bytes(variant, schedule),
                         wanted_registers(variant, schedule)};
  const bool patches =
      variant.pass != Pass::dbias && has_room_for_patches(variant.architecture, needs);
  return {needs.warps * kWarpSize, needs.shared_bytes + (patches ? patch_bytes(needs.warps) : 0),
          patches, blocks_that_fit(variant.architecture, needs)};
}

void judge_schedule(const Variant& variant, const Schedule& s, Reasons& reasons) {
  constexpr int kMostWarps = 16;
  reasons.add_if(s.entries % s.warp_entries != 0,
                 "needs entries that are a multiple of warp_entries");
  const int step = variant.pass == Pass::dbias ? kWarpColumns : 32;
  reasons.add_if(s.block_n % step != 0, "needs a block_n that is a multiple of {}", step);
  reasons.add_if(s.stages < 2, "needs two stages or more");
  if (reasons.any()) return;
  const int warps = warps_of(variant, s);
  reasons.add_if(warps > kMostWarps, "needs {} warps, and a block has {} at most", warps,
                 kMostWarps);
  judge_needs(variant.architecture,
              {warps, needed_bytes(variant, s), matrix_registers(variant, s) + 32}, reasons);
  reasons.add_if(s.short_cut != 0 && variant.dtype != DType::bf16,
                 "takes the short cut only in bf16, whose weights have the range of f32");
}

Schedule fitted(const Variant& variant, Schedule s) {
  while (wanted_registers(variant, s) > kMostRegisters &&
         (lower(s.warp_entries, 1) || lower(s.strips, 1))) {
  }
  // Rows and entries give way, so that the warps keep their registers.
  while (warps_of(variant, s) > 8 && (lower(s.block_m, 64, 64) || lower(s.entries, 2, 2))) {
  }
  return s;
}

}  // namespace attnjit::generator::pair
