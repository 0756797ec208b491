// attnjit._core: the C++ interface over DLPack capsules.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "generator/spec/function_code.hpp"
#include "generator/spec/variant.hpp"
#include "python/arguments.hpp"
#include "python/cache.hpp"
#include "python/neighbourhood.hpp"
#include "python/results.hpp"
#include "python/tuning.hpp"
#include "runtime/api/plan_key.hpp"
#include "runtime/api/prepare.hpp"
#include "runtime/plan/dispatch.hpp"
#include "templates/abi/helper_arguments.h"

namespace attnjit::python {
namespace {

using Address = std::uintptr_t;
using Range = std::pair<std::int64_t, std::int64_t>;

Stream stream_at(Address address) { return reinterpret_cast<Stream>(address); }

void* address_in(const nb::handle& tensor) {
  return reinterpret_cast<void*>(nb::cast<Address>(tensor.attr("data_ptr")()));
}

// The memory lasts as long as the result.
nb::object provide_workspace(Attention& call, std::size_t bytes, const nb::handle& like) {
  if (bytes == 0) return {};
  nb::object tensor =
      like.attr("new_empty")(bytes / nb::cast<std::size_t>(like.attr("itemsize")) + 1);
  call.workspace = {address_in(tensor), bytes};
  return tensor;
}

// Only Python knows how much memory is worth holding until the backward.
void provide_mask_summary(Arguments& arguments, nb::handle allocate) {
  const Attention& call = arguments.call;
  if (call.mask.data == nullptr && call.key_mask.data == nullptr && call.bias.data == nullptr)
    return;
  const std::size_t bytes = mask_summary_bytes(call);
  if (bytes == 0) return;
  if (const nb::object room = allocate(bytes); !room.is_none())
    arguments.call.mask_summary = arguments.capsules.view<Output>("mask_summary", room);
}

void run_forward(const nb::dict& given, nb::handle q, Address stream, nb::handle allocate_summary) {
  Arguments arguments(given);
  if (!allocate_summary.is_none()) provide_mask_summary(arguments, allocate_summary);
  const nb::object workspace =
      provide_workspace(arguments.call, workspace_bytes(arguments.call), q);
  const nb::gil_scoped_release unlocked;
  forward(arguments.call, stream_at(stream));
}

// Returns the call's key, and the workspace that now holds its plan. A new plan gets a new
// workspace, since a graph must own the memory that it uses.
nb::tuple run_planned_forward(const nb::dict& given, nb::handle q, Address stream,
                              nb::handle find_workspace) {
  Arguments arguments(given);
  Attention& call = arguments.call;
  const std::string text = [&] {
    const nb::gil_scoped_release unlocked;
    return runtime::plan_key(call, stream_at(stream));
  }();
  const nb::bytes key(text.data(), text.size());
  nb::object workspace = find_workspace(key);
  call.reuse_plan = !workspace.is_none();
  if (call.reuse_plan) {
    call.workspace = {address_in(workspace), nb::cast<std::size_t>(workspace.attr("nbytes"))};
  } else if (const std::size_t bytes = workspace_bytes(call); bytes > 0) {
    workspace = provide_workspace(call, bytes, q);
  }
  {
    const nb::gil_scoped_release unlocked;
    forward(call, stream_at(stream));
  }
  return nb::make_tuple(key, workspace);
}

void run_backward(const nb::dict& given, nb::handle q, Address stream) {
  Arguments arguments(given);
  const nb::object workspace =
      provide_workspace(arguments.call, workspace_bytes(arguments.call, arguments.gradients), q);
  const nb::gil_scoped_release unlocked;
  backward(arguments.call, arguments.gradients, stream_at(stream));
}

bool is_wide(bool is_f32, std::int64_t head_size, std::int64_t value_size) {
  generator::Variant variant;
  variant.dtype = is_f32 ? DType::f32 : DType::bf16;
  variant.head_size = head_size;
  variant.value_size = value_size;
  return variant.is_wide();
}

void run_jvp(const nb::dict& given, nb::handle q, Address stream) {
  Arguments arguments(given);
  const nb::object workspace =
      provide_workspace(arguments.call, jvp_workspace_bytes(arguments.call, arguments.tangents), q);
  const nb::gil_scoped_release unlocked;
  jvp(arguments.call, arguments.tangents, stream_at(stream));
}

void run_double_backward(const nb::dict& given, nb::handle q, Address stream) {
  Arguments arguments(given);
  auto& [capsules, call, gradients, tangents] = arguments;
  const nb::object workspace =
      provide_workspace(call, double_backward_workspace_bytes(call, tangents, gradients), q);
  const nb::gil_scoped_release unlocked;
  double_backward(call, tangents, gradients, stream_at(stream));
}

void run_check_sequences(const nb::dict& given, Address stream) {
  const Arguments arguments(given, true);
  const nb::gil_scoped_release unlocked;
  check_sequences(arguments.call, stream_at(stream));
}

void run_check_blocks(const nb::dict& given, Address stream) {
  const Arguments arguments(given, true);
  const nb::gil_scoped_release unlocked;
  check_blocks(arguments.call, stream_at(stream));
}

void run_build_blocks(const nb::dict& given, Range lengths, bool samples, Address stream) {
  const Arguments arguments(given);
  const auto output = [](const Input& list) {
    return Output{const_cast<void*>(list.data), list.dtype, list.sizes, list.strides};
  };
  const BlockLists& lists = arguments.call.blocks;
  const nb::gil_scoped_release unlocked;
  build_blocks(
      arguments.call.functions, lengths.first, lengths.second,
      {output(lists.mask_block_cnt), output(lists.mask_block_idx), output(lists.full_block_cnt),
       output(lists.full_block_idx), lists.query_block, lists.key_block},
      samples ? Sampling::five_points : Sampling::every_score, stream_at(stream));
}

nb::object run_draw_mask(const nb::dict& given, std::int64_t batch, std::int64_t head,
                         Address stream) {
  const Arguments arguments(given);
  return unlocked_report([&] { return draw_mask(arguments.call, batch, head, stream_at(stream)); });
}

void run_dropout_mask(const nb::dict& given, nb::handle capsule, Address stream) {
  Arguments arguments(given);
  const auto keep = arguments.capsules.view<Output>("keep", capsule);
  const nb::gil_scoped_release unlocked;
  dropout_mask(arguments.call, keep, stream_at(stream));
}

void run_merge(const std::vector<std::pair<nb::handle, nb::handle>>& given, nb::handle out,
               nb::handle lse, Address stream) {
  Capsules capsules;
  std::vector<Partial> parts;
  parts.reserve(given.size());
  for (const auto& [part_out, part_lse] : given) {
    parts.push_back({capsules.view<Input>("a part's out", part_out),
                     capsules.view<Input>("a part's lse", part_lse)});
  }
  const auto merged_out = capsules.view<Output>("out", out);
  const auto merged_lse = capsules.view<Output>("lse", lse);
  const nb::gil_scoped_release unlocked;
  merge(parts, merged_out, merged_lse, stream_at(stream));
}

void run_append(const nb::dict& given, Address stream) {
  const AppendArguments arguments(given);
  const nb::gil_scoped_release unlocked;
  append_kv(arguments.call, stream_at(stream));
}

void run_prepare(const nb::dict& given, bool backward, bool jvp, bool double_backward,
                 Range queries, Range keys, Address stream) {
  const Arguments arguments(given);
  const LengthRange lengths{queries.first, queries.second, keys.first, keys.second};
  const generator::StageSet stages = generator::stages_with(backward, jvp, double_backward);
  const nb::gil_scoped_release unlocked;
  for (const generator::StageRow& row : generator::kStageRows) {
    if (stages.has(row.stage))
      runtime::prepare_stage(arguments.call, row.stage, lengths, stream_at(stream));
  }
}

template <auto kExplain>
nb::object run_explain(const nb::dict& given, Address stream) {
  const Arguments arguments(given);
  return unlocked_report([&] { return kExplain(arguments.call, stream_at(stream)); });
}

std::vector<std::string> run_reasons(const nb::dict& given, bool of_backward, Address stream) {
  const Arguments arguments(given);
  const runtime::ContextScope context(stream_at(stream), arguments.call.q.data);
  return runtime::reasons_to_refuse(arguments.call, context,
                                    of_backward ? generator::Pass::dq : generator::Pass::forward);
}

}  // namespace
}  // namespace attnjit::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature
NB_MODULE(_core, module) {
  using namespace attnjit::python;
  module.attr("version") = ATTNJIT_VERSION;
  module.attr("largest_size") = attnjit::generator::kLargestSize;
  module.attr("longest_sequence") = attnjit::runtime::kLongestSequence;
  module.attr("most_parts") = attnjit::kernel::kMostParts;
  module.def("forward", run_forward, nb::arg(), nb::arg(), nb::arg(), nb::arg() = nb::none());
  module.def("planned_forward", run_planned_forward);
  module.def("backward", run_backward);
  module.def("jvp", run_jvp);
  module.def("double_backward", run_double_backward);
  module.def("is_wide", is_wide);
  module.def("check_sequences", run_check_sequences);
  module.def("check_blocks", run_check_blocks);
  module.def("build_blocks", run_build_blocks);
  module.def("draw_mask", run_draw_mask);
  module.def("mentions", attnjit::generator::mentions);
  module.def("dropout_mask", run_dropout_mask);
  module.def("merge", run_merge);
  module.def("append_kv", run_append);
  module.def("prepare", run_prepare);
  module.def("explain", run_explain<attnjit::explain>);
  module.def("explain_backward", run_explain<attnjit::explain_backward>);
  module.def("explain_jvp", run_explain<attnjit::explain_jvp>);
  module.def("explain_double_backward", run_explain<attnjit::explain_double_backward>);
  module.def("reasons", run_reasons);
  module.def("option_samples", option_samples);
  bind_cache(module);
  bind_neighbourhood(module);
  bind_tuning(module);
}
