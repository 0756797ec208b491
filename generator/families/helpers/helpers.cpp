#include "generator/families/helpers/helpers.hpp"

#include <algorithm>
#include <array>

#include "generator/emit/config.hpp"
#include "generator/emit/function_source.hpp"
#include "generator/emit/source_text.hpp"
#include "generator/spec/occupancy.hpp"
#include "templates/abi/decode_arguments.h"
#include "templates/abi/helper_arguments.h"
#include "templates/abi/serving_arguments.h"
#include "templates/abi/sparse_arguments.h"

namespace attnjit::generator {
namespace {

// Its function has the name of its pass.
struct Helper {
  Pass pass;
  std::string_view file;
  std::string_view arguments;
  int threads = kernel::kHelperThreads;
};

constexpr std::array kHelpers{
    Helper{Pass::row_terms, "helpers/row_terms.cuh", "RowTermsArguments", kernel::kRowTermsThreads},
    Helper{Pass::tangent_terms, "helpers/tangent_terms.cuh", "TangentTermsArguments",
           kernel::kRowTermsThreads},
    Helper{Pass::restore_statistics, "helpers/restore_statistics.cuh",
           "RestoreStatisticsArguments"},
    Helper{Pass::common_keys, "helpers/common_keys.cuh", "CommonKeysArguments"},
    Helper{Pass::write_slabs, "helpers/slabs/write_slabs.cuh", "WriteSlabsArguments"},
    Helper{Pass::clear_tickets, "helpers/tickets.cuh", "ClearTicketsArguments", kWarpSize},
    Helper{Pass::list_tiles, "helpers/list_tiles.cuh", "ListTilesArguments", kernel::kListThreads},
    Helper{Pass::link_blocks, "helpers/sparse/list_runs.cuh", "LinkBlocksArguments"},
    Helper{Pass::list_runs, "helpers/sparse/list_runs.cuh", "ListRunsArguments"},
    Helper{Pass::find_runs, "helpers/sparse/find_runs.cuh", "FindRunsArguments",
           kernel::kClassifyThreads},
    Helper{Pass::summarise_mask, "helpers/sparse/summarise_mask.cuh", "SummariseMaskArguments",
           kernel::kSummaryThreads},
    Helper{Pass::build_blocks, "helpers/sparse/build_blocks.cuh", "BuildBlocksArguments",
           kernel::kClassifyThreads},
    Helper{Pass::evaluate, "helpers/evaluate.cuh", "EvaluateArguments"},
    Helper{Pass::round_sums, "helpers/round_sums.cuh", "RoundSumsArguments"},
    Helper{Pass::sum, "helpers/sum.cuh", "SumArguments"},
    Helper{Pass::add_groups, "helpers/add_groups.cuh", "AddGroupsArguments"},
    Helper{Pass::add_splits, "helpers/add_splits.cuh", "AddSplitsArguments"},
    Helper{Pass::merge, "helpers/merge.cuh", "MergeArguments"},
    Helper{Pass::merge_splits, "loops/split_kv/merge_splits.cuh", "DecodeArguments",
           kernel::kMergeWarps* kWarpSize},
    Helper{Pass::append_kv, "helpers/append/append_kv.cuh", "AppendArguments"},
    Helper{Pass::plan_serving, "serving/plan.cuh", "ServingArguments", kernel::kPlanThreads},
    Helper{Pass::dropout_mask, "helpers/dropout_tools.cuh", "DropoutMaskArguments"},
    Helper{Pass::advance_dropout, "helpers/dropout_tools.cuh", "AdvanceDropoutArguments"},
};

}  // namespace

Kernel helper_kernel(const Variant& variant) {
  const Helper& helper = *std::find_if(kHelpers.begin(), kHelpers.end(), [&](const Helper& each) {
    return each.pass == variant.pass;
  });
  Kernel kernel{
      .variant = variant,
      .family = "helper",
      .entry_point = entry_point_of(variant),
      .threads = helper.threads,
      .waits_by_itself = variant.pass == Pass::merge_splits || variant.pass == Pass::row_terms};
  if (variant.pass == Pass::summarise_mask) kernel.blocks_per_multiprocessor = 2;
  if (variant.pass == Pass::append_kv)
    kernel.blocks_per_multiprocessor = variant.has_quantised_keys() ? 3 : 4;
  Config config;
  if (variant.pass == Pass::row_terms || variant.pass == Pass::tangent_terms) {
    config.define("kType", variant.dtype);
    config.define("kValueSize", variant.value_size);
    config.define("kAligned", variant.is_aligned());
  }
  if (variant.pass == Pass::write_slabs) {
    kernel.blocks_per_multiprocessor =
        std::max(variant.head_size, variant.value_size) > 128 ? 2 : 3;
    config.define("kType", variant.dtype);
    config.define("kHeadSize", variant.head_size);
    config.define("kValueSize", variant.value_size);
    config.define("kInt8Scores", variant.has_int8_scores());
  }
  if (variant.pass == Pass::summarise_mask) config.define("kBiasType", variant.dtype);
  if (variant.pass == Pass::append_kv) {
    config.define("kType", variant.dtype);
    config.define("kBytes", fmt::format("attnjit::kernel::Bytes::{}",
                                        variant.has_quantised_keys() ? name_of(variant.key_dtype())
                                                                     : "none"));
  }
  config.define_features(variant);
  SourceText source;
  source.include(helper.file);
  add_functions(source, config, variant);
  config.instantiate(source, kernel, name_of(variant.pass), helper.arguments);
  kernel.source = source.text();
  return kernel;
}

}  // namespace attnjit::generator
