// What a family of kernels says of itself. Each defines one, as kFamily in its own namespace.
#pragma once

#include <string_view>

#include "generator/spec/kernel.hpp"
#include "generator/spec/reasons.hpp"

namespace attnjit::generator {

struct Family {
  std::string_view name;
  PassSet passes;
  // It declines a call with any other feature, so one that is added later is never ignored.
  // Hints are the exception: its kernels get only those that it lists here.
  Features supports;
  // The shape class that it is written for, if any. Its kernels' names carry that one alone.
  Features shape_class{};
  // Calls that differ only in these can share an entry of a schedule table.
  Features indifferent_to{};
  ScheduleFields fields;

  // Its further demands: the architecture, types and sizes.
  void (*check_variant)(const Variant&, Reasons&);

  // The rest are for a variant that it accepts.
  Schedule (*default_schedule)(const Variant&, int bucket);
  void (*check_schedule)(const Variant&, const Schedule&, Reasons&);
  Kernel (*kernel_of)(const Variant&, const Schedule&);
  // Those that its launcher runs around the forward or the backward of a call with this variant.
  void (*add_helpers)(const Variant& of_call, bool backward, Passes&);
  // Whether a later family is faster, and takes the pass unless the caller or a table says
  // otherwise.
  bool (*yields)(const Variant&) = nullptr;
  // Whether its dkv is faster than dk and dv, at sizes where one warp cannot hold both. Null if it
  // has none for those.
  bool (*joins_wide_sums)(const Variant&) = nullptr;
};

// The helpers of a family that uses the shared tile scheduler.
inline void add_tile_lists(const Variant& of_call, bool backward, Passes& passes) {
  const bool has_lists = of_call.has(Feature::block_lists);
  passes.add_if(has_lists && backward, Pass::link_blocks);
  passes.add_if(of_call.is_sparse(), has_lists ? Pass::list_runs : Pass::find_runs);
  passes.add_if(of_call.has(Feature::ragged) || of_call.is_sparse(), Pass::list_tiles);
}

}  // namespace attnjit::generator
