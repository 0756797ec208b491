#include "runtime/launch/slabs.hpp"

#include <algorithm>

#include "generator/spec/eight_bit.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/support/refuse.hpp"
#include "templates/abi/slabs.h"

namespace attnjit::runtime {
namespace {

using kernel::kSlabKeys;

struct SlabCounts {
  std::int64_t entries;
  std::int64_t slabs;  // of each; a tile reads one even if there are no keys
};

SlabCounts slab_counts(const Shape& shape, bool of_keys) {
  const std::int64_t rows = of_keys ? shape.keys : shape.queries;
  const bool is_paged = of_keys && shape.page_table;
  return {is_paged ? std::max<std::int64_t>(shape.sequences, 1) : shape.batch,
          shape.q_starts && !is_paged ? rows / kSlabKeys + shape.sequences + 1
                                      : std::max<std::int64_t>(divide_up(rows, kSlabKeys), 1)};
}

kernel::SlabGrid slab_grid(const Shape& shape, bool of_keys) {
  const auto [entries, slabs] = slab_counts(shape, of_keys);
  const std::int64_t heads = of_keys ? shape.key_heads() : shape.heads();
  return {divisor_of(heads), divisor_of(slabs),
          static_cast<unsigned>(shape.sequences > 0 ? entries * slabs * heads : 0)};
}

kernel::Scales scales_of(const View& view, int row_shift) {
  return {strided_view(view), row_shift};
}

}  // namespace

Slabs::Slabs(const WorkspaceRequest& request, Scratch& scratch) {
  const Shape& shape = request.shape;
  const generator::Variant variant = request.on_hopper.for_pass(generator::Pass::forward);
  if (!variant.has_eight_bit_products() || !shape.has_rows()) return;
  const auto [entries, slabs] = slab_counts(shape, true);
  const int value_rows = value_slab_rows(variant);
  // Kernels count a head's rows, and the helper its blocks, in 31 bits.
  constexpr double kMostSlabs = 1 << 22;
  if (const double count =
          static_cast<double>(entries * slabs) * static_cast<double>(shape.key_heads());
      count > kMostSlabs) {
    refuse("k: expected room for at most 2^29 keys in all heads with 8-bit products, found {:.0f}",
           count * kSlabKeys);
  }
  const int columns = kernel::byte_columns(static_cast<int>(shape.head_size));
  keys = scratch.add(DType::i8, {entries, 1, shape.key_heads(), slabs * kSlabKeys, columns});
  values = scratch.add(DType::e4m3, {entries, 1, shape.key_heads(), slabs * value_rows, kSlabKeys});
  query_terms_ = scratch.add(DType::f32, {shape.batch, 1, shape.heads(), shape.queries,
                                          sizeof(kernel::QueryTerms) / sizeof(float)});
  if (!variant.has_int8_scores()) return;
  queries = scratch.add(DType::i8, {shape.batch, 1, shape.heads(), shape.queries, columns});
  if (!shape.has_e4m3_inputs()) common_keys_ = {shape, scratch};
}

void Slabs::write(kernel::MainloopArguments& mainloop, const Work& work) const {
  const Shape& shape = work.shape;
  const Problem& problem = work.problem;
  // The heads of an expanded k may have scales of their own, so each gets its slabs.
  mainloop.call.heads = heads_of(shape, shape.key_heads());
  mainloop.terms = row_view(query_terms_);
  constexpr float kLeastGain = 2;
  const kernel::CommonKeys common_keys =
      common_keys_ ? common_keys_.write(work.plan, problem, {}, kLeastGain, nullptr, work.queue)
                   : kernel::CommonKeys{};
  kernel::WriteSlabsArguments arguments{
      .call = mainloop.call,
      .q = matrix_view(problem.q),
      .k = matrix_view(problem.k),
      .v = matrix_view(problem.v),
      .q_scales = scales_of(shape.q_scale, shape.scale_shifts.q),
      .k_scales = scales_of(shape.k_scale, shape.scale_shifts.k),
      .v_scales = scales_of(shape.v_scale, shape.scale_shifts.v),
      .key_heads = {divisor_of(shape.group_key_heads), divisor_of(1)},
      .common_keys = common_keys,
      .query_grid = slab_grid(shape, false),
      .key_grid = slab_grid(shape, true),
      .query_bytes = row_view(queries),
      .query_terms = mainloop.terms,
      .key_slabs = row_view(keys),
      .value_slabs = row_view(values),
      .tickets = nullptr};
  const std::int64_t blocks =
      std::int64_t{2} * arguments.key_grid.blocks + arguments.query_grid.blocks;
  if (blocks == 0) return;
  arguments.tickets = work.tickets_to_clear();
  work.queue.launch(work.plan.kernel(generator::Pass::write_slabs), blocks, &arguments);
}

}  // namespace attnjit::runtime
