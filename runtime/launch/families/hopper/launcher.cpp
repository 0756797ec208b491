// The Hopper family reads its operands through tensor maps, with one persistent block on each
// multiprocessor.

#include <algorithm>
#include <numeric>

#include "generator/families/hopper/family.hpp"
#include "generator/spec/eight_bit.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/backward/backward_scratch.hpp"
#include "runtime/launch/families/hopper/ordered_tiles.hpp"
#include "runtime/launch/mainloop.hpp"
#include "runtime/launch/tensor_maps.hpp"
#include "templates/hopper/layout.h"

namespace attnjit::runtime::hopper {
namespace {

using generator::Pass;
using generator::hopper::kBoxColumns;
using generator::hopper::kGroupRows;

// templates/sm90/source.cuh explains the map of a varlen batch.
void map_rows(kernel::MappedTensor& tensor, const View& view, int box_rows, bool ragged,
              const void* stand_in) {
  tensor.view = matrix_view(view);
  const kernel::RowView& rows = tensor.view;
  // A map cannot be empty. An empty view has no strides, and the mask hides whatever is loaded.
  const bool empty = view.bytes == 0;
  const auto size = [&](Axis axis) {
    return empty ? 1 : std::max<std::int64_t>(view.sizes[axis], 1);
  };
  const std::int64_t halves = empty ? 1 : halves_in_row(view);
  const auto sizes = ragged
                         ? map_counts(halves, box_rows, kernel::kOffsetSteps, kernel::kOffsetSteps)
                         : map_counts(halves, size(kRow), size(kGroup) * size(kHead), size(kBatch));
  const auto strides =
      ragged ? map_counts(rows.row_stride, kernel::kFineOffsetBytes, kernel::kCoarseOffsetBytes)
             : map_counts(rows.row_stride, rows.head_stride, rows.batch_stride);

  const bool terms = view.dtype == DType::f32;
  const int width = terms ? sizeof(kernel::RowTerms) / 2 : kBoxColumns;
  encode_map(tensor.map, empty ? stand_in : view.data, sizes, strides,
             map_box(width, box_rows, 1, 1), terms ? 0 : 2 * kBoxColumns);
}

// The most that divide every place at which a block of keys can start or cross into another page.
int page_box_rows(const Shape& shape, int block_n) {
  constexpr int kSkippedKeys = 16;  // a window or a sparse mask skips multiples of this
  const bool skips = shape.band == generator::BandKind::window || shape.is_sparse();
  return static_cast<int>(std::gcd(shape.page_size, shape.kv_starts ? 1
                                                    : skips         ? kSkippedKeys
                                                                    : block_n));
}

class HopperLauncher final : public MainloopLauncher {
  void gradient(const LoadedKernel& loaded, const BackwardWork& work) const override {
    if (loaded.kernel.variant.pass == Pass::dkvq) return in_order(loaded, work);
    MainloopLauncher::gradient(loaded, work);
  }

  void in_order(const LoadedKernel& loaded, const BackwardWork& work) const {
    const Shape& shape = work.shape;
    // The tuner runs each pass alone.
    if (!work.progress.has_clear_tickets) {
      work.queue.fill_with_zeros(work.tiles.tickets);
      work.scratch.ordered.clear_turns(work.queue);
    }
    work.progress.is_ordered = true;
    kernel::OrderedGradientArguments arguments{
        {}, matrix_view(work.gradients.q), work.scratch.ordered.table()};
    describe_side(arguments.keys, loaded.kernel, shape.key_heads(), work.gradients.k,
                  work.gradients.v, work.grad_out, work);
    kernel::MainloopArguments& mainloop = arguments.keys.mainloop;
    const std::int64_t blocks = resident_blocks(loaded.kernel, work.plan.device, shape.sm_margin);
    mainloop.ordered = ordered_tiles(shape, loaded.kernel.schedule, blocks);
    mainloop.ticket = work.tiles.first_ticket() + work.progress.used_tickets++;
    describe_overlap(mainloop, work);
    work.queue.launch(loaded, std::min<std::int64_t>(blocks, mainloop.ordered.items), &arguments);
  }

  void describe_operands(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                         const Operands& operands, const Work& work) const override {
    const Shape& shape = work.shape;
    const Pass pass = kernel.variant.pass;
    const int block_n = kernel.schedule.block_n;
    const void* const stand_in = work.problem.readable_address();
    const auto map = [&](kernel::MappedTensor& tensor, const View& view, int box_rows) {
      map_rows(tensor, view, box_rows, shape.is_ragged(), stand_in);
    };
    map(mainloop.resident_qk, operands.resident_qk, kGroupRows);
    if (needs_score_gradient(pass)) map(mainloop.resident_vo, operands.resident_vo, kGroupRows);
    if (const int slab_rows = value_slab_rows(kernel.variant); slab_rows > 0) {
      map_rows(mainloop.streamed_qk, operands.streamed_qk, block_n, false, nullptr);
      map_rows(mainloop.streamed_vo, operands.streamed_vo, kernel::hopper::slab_box_rows(slab_rows),
               false, nullptr);
    } else {
      mainloop.page_box_rows = shape.page_table ? page_box_rows(shape, block_n) : block_n;
      map(mainloop.streamed_qk, operands.streamed_qk, mainloop.page_box_rows);
      map(mainloop.streamed_vo, operands.streamed_vo, mainloop.page_box_rows);
    }
    if (has_key_rows(pass) && pass != Pass::dqkv && pass != Pass::dkvq)
      map(mainloop.streamed_terms, work.terms, block_n);
    if (kernel.variant.has(generator::Feature::staged_bias)) {
      map_rows(mainloop.staged_bias, expanded_bias(shape),
               has_key_rows(pass) ? block_n : kernel.schedule.block_m, false, stand_in);
    }
  }

  std::int64_t schedule(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                        std::int64_t heads, const Work& work) const override {
    const Shape& shape = work.shape;
    const Device& device = work.plan.device;
    // A plain forward or JVP follows no helper that could clear the tickets.
    if (has_any(kernel.variant.pass, generator::PassTrait::sums_out) && has_regular_tiles(shape)) {
      if (const kernel::ClearTicketsArguments clearing{work.tickets_to_clear()}; clearing.tickets)
        work.queue.launch(Plan(device).kernel(Pass::clear_tickets), 1, &clearing);
    }
    const std::int64_t blocks =
        work.tiles.schedule(mainloop, kernel, shape, heads,
                            resident_blocks(kernel, device, shape.sm_margin), device, work.queue);
    mainloop.ticket = work.take_ticket(work_items_of(mainloop, shape), blocks);
    // Under a band, warpgroups with no rows go to the tile that sees the least: of queries, the
    // first.
    if (has_regular_tiles(shape) && shape.band != generator::BandKind::none &&
        !has_key_rows(kernel.variant.pass)) {
      const std::int64_t spare =
          generator::round_up(shape.queries, kernel.schedule.block_m) - shape.queries;
      mainloop.regular.first_row = -static_cast<int>(spare / kGroupRows * kGroupRows);
    }
    return blocks;
  }

  void describe_output(kernel::MappedTensor& out, const generator::Kernel& kernel,
                       const View& view) const override {
    map_rows(out, view, kernel.schedule.block_n, false, nullptr);
  }

  std::int64_t schedule_fused(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                              std::int64_t work_items, const Work& work) const override {
    const std::int64_t blocks =
        std::min(work_items, resident_blocks(kernel, work.plan.device, work.shape.sm_margin));
    mainloop.ticket = work.take_ticket(work_items, blocks);
    return blocks;
  }
};

}  // namespace

const Launcher& launcher() {
  static constexpr HopperLauncher kLauncher{};
  return kLauncher;
}

}  // namespace attnjit::runtime::hopper
