// The pair family reads several batch slices through each tensor map, and sums the gradient of the
// bias that they share in parts.

#include "generator/families/pair/family.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/backward/backward.hpp"
#include "runtime/launch/families/pair/batch_slices.hpp"
#include "runtime/launch/mainloop.hpp"
#include "runtime/launch/tensor_maps.hpp"
#include "templates/abi/pair_arguments.h"

namespace attnjit::runtime::pair {
namespace {

using generator::Pass;

View bias_copy_of(const Work& work) {
  return work.families.parts_of<BiasCopy>(generator::pair::kFamily).view;
}

// Each group of the result is the sum of so many of the source's, from its own on.
void add_groups(const View& source, std::int64_t groups, const View& result, const Device& device,
                Queue& queue) {
  const kernel::AddGroupsArguments arguments{.source = strided_view(source),
                                             .result = strided_view(result),
                                             .source_type = element_of(source.dtype),
                                             .result_type = element_of(result.dtype),
                                             .outer = kept_axes(result),
                                             .groups = static_cast<int>(groups),
                                             .rows = static_cast<int>(result.sizes[kRow]),
                                             .columns = static_cast<int>(result.sizes[kColumn])};
  const auto [batch, kept_groups, heads, rows, columns] = result.sizes;
  queue.launch_over_rows(device, Pass::add_groups,
                         static_cast<double>(batch * kept_groups * heads * rows *
                                             divide_up(columns, kernel::kSegmentColumns)),
                         &arguments);
}

void copy_bias(const Work& work) {
  if (const View copy = bias_copy_of(work))
    add_groups(work.shape.bias, 1, copy, work.plan.device, work.queue);
}

// A part's rows are written in whole vectors, or with keys resident in whole strips of those.
bool can_be_part(const View& gradient, const View& parts, const generator::Kernel& kernel) {
  return !has_key_rows(kernel.variant.pass) && gradient.dtype == parts.dtype &&
         gradient.layout() == Layout::even_heads &&
         gradient.sizes[kColumn] * generator::bytes_of(gradient.dtype) % kVectorBytes == 0;
}

// templates/pair/tiles.cuh gives the axes.
void map_slices(kernel::MappedTensor& tensor, const View& given, const Shape& shape, int row_bytes,
                int box_rows, int box_slices) {
  const View view = by_batch_slices(given, shape);
  const auto [outer, slices, heads, rows, columns] = view.sizes;
  const auto [outer_stride, slice_stride, head_stride, row_stride, column_stride] = view.strides;
  encode_map(tensor.map, view.data,
             map_counts(halves_in_row(view), rows, slices, shape.group_heads, outer),
             map_counts(row_stride, slice_stride, head_stride, outer_stride),
             map_box(row_bytes / 2, box_rows, box_slices, 1, 1), row_bytes);
}

class PairLauncher final : public MainloopLauncher {
  void reserve(const WorkspaceRequest& request, Scratch& scratch) const override {
    if (needs_workspace(request)) static_cast<void>(PairWorkspace(request, scratch));
  }

  void forward(const LoadedKernel& loaded, const Work& work) const override {
    copy_bias(work);
    MainloopLauncher::forward(loaded, work);
  }

  void backward_helper(Pass pass, const BackwardWork& work) const override {
    if (pass == Pass::add_groups) copy_bias(work);
  }

  void gradient(const LoadedKernel& loaded, const BackwardWork& work) const override {
    const Pass pass = loaded.kernel.variant.pass;
    if (is_fused(pass)) return fused_gradient(loaded, work);
    if (generator::pair::sums_bias(pass)) return query_side_with_bias(loaded, work);
    MainloopLauncher::gradient(loaded, work);
  }

  void query_side_with_bias(const LoadedKernel& loaded, const BackwardWork& work) const {
    const Shape& shape = work.shape;
    const auto workspace = work.families.parts_of<PairWorkspace>(generator::pair::kFamily);
    kernel::PairBiasGradientArguments arguments{};
    kernel::MainloopArguments& mainloop = arguments.queries.mainloop;
    describe_side(arguments.queries, loaded.kernel, shape.heads(), work.gradients.q, {},
                  work.grad_out, work);
    mainloop.partial_sums = row_view(workspace.partial_dq).data;
    describe_overlap(mainloop, work);
    launch_with_parts(loaded, arguments, mainloop, workspace.bias_parts, work);
  }

  void fused_gradient(const LoadedKernel& loaded, const BackwardWork& work) const {
    const Shape& shape = work.shape;
    const auto workspace = work.families.parts_of<PairWorkspace>(generator::pair::kFamily);
    kernel::PairFusedGradientArguments arguments{};
    kernel::MainloopArguments& mainloop = arguments.keys.mainloop;
    describe_side(arguments.keys, loaded.kernel, shape.heads(), work.gradients.k, work.gradients.v,
                  work.grad_out, work);
    map_slices(arguments.out, work.problem.out, shape, kernel::narrow_row_bytes(shape.value_size),
               loaded.kernel.schedule.block_n, 1);
    arguments.grad_q = matrix_view(work.gradients.q);
    arguments.rows = row_terms_arguments(work);
    mainloop.partial_sums = row_view(workspace.partial_dkv).data;
    mainloop.overlaps_previous = work.queue.last_pass() == Pass::common_keys ? 1 : 0;
    launch_with_parts(loaded, arguments, mainloop, workspace.bias_parts, work);
  }

  // `mainloop` is that of the arguments. There are no parts if the bias needs no gradient.
  template <class Arguments>
  void launch_with_parts(const LoadedKernel& loaded, Arguments& arguments,
                         kernel::MainloopArguments& mainloop, const View& parts,
                         const BackwardWork& work) const {
    const std::int64_t blocks = schedule(mainloop, loaded.kernel, work.shape.heads(), work);
    const std::int64_t count = mainloop.pair.batch_splits.value;
    const View gradient = by_batch_slices(work.gradients.bias, work.shape);
    const bool is_direct = !parts || (count == 1 && can_be_part(gradient, parts, loaded.kernel));
    arguments.parts = matrix_view(is_direct ? gradient : parts);
    work.queue.launch(loaded, blocks, &arguments);
    if (!is_direct) add_groups(parts, count, gradient, work.plan.device, work.queue);
  }

  // To correct dQ its kernels must leave their faster softmax, which has to be worth more.
  [[nodiscard]] float least_correction_gain() const override { return 16; }
  [[nodiscard]] bool corrects_delta() const override { return false; }

  void describe_operands(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                         const Operands& operands, const Work& work) const override {
    const Shape& shape = work.shape;
    const generator::Schedule& s = kernel.schedule;
    const Pass pass = kernel.variant.pass;
    const kernel::pair::Sizes sizes = generator::pair::sizes_of(kernel.variant, s);
    const auto map = [&](kernel::MappedTensor& tensor, const View& view, int rows) {
      map_slices(tensor, view, shape, kernel::narrow_row_bytes(view.sizes[kColumn]), rows,
                 sizes.slices);
    };
    map(mainloop.resident_qk, operands.resident_qk, s.block_m);
    if (needs_score_gradient(pass)) map(mainloop.resident_vo, operands.resident_vo, s.block_m);
    map(mainloop.streamed_qk, operands.streamed_qk, s.block_n);
    map(mainloop.streamed_vo, operands.streamed_vo, s.block_n);
    if (!shape.bias) return;
    const View copy = bias_copy_of(work);
    const kernel::pair::BiasPanels panels =
        bias_panels(sizes, sizes.sums_bias ? kernel::kChunkKeys : s.block_n);
    map_slices(mainloop.staged_bias, copy ? copy : shape.bias, shape, panels.row_bytes, panels.rows,
               1);
  }

  std::int64_t schedule(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                        std::int64_t /*heads*/, const Work& work) const override {
    return schedule_batch_slices(mainloop, kernel, work.shape, work.plan.device);
  }
};

}  // namespace

const Launcher& launcher() {
  static constexpr PairLauncher kLauncher{};
  return kLauncher;
}

}  // namespace attnjit::runtime::pair
