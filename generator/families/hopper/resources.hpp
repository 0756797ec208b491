// What a kernel of the Hopper family needs of a multiprocessor, and what it has.
#pragma once

#include <utility>

#include "generator/emit/config.hpp"
#include "generator/spec/reasons.hpp"
#include "generator/spec/schedule.hpp"
#include "generator/spec/variant.hpp"
#include "templates/sm90/layout.h"

namespace attnjit::generator::hopper {

// A TMA box is this wide, and as tall as a streamed block or as one warpgroup's resident rows.
using kernel::sm90::kBoxColumns;
using kernel::sm90::kGroupRows;

// Unless warpgroups share a tile, values that are too wide for one accumulator take two launches,
// each with a slice of them.
constexpr std::int64_t value_slice(const Variant& variant) {
  return variant.value_size > 256 ? round_up(variant.value_size, 16) / 2 : variant.value_size;
}

// The fused backward has two consumer warpgroups, which each hold so many groups of keys.
constexpr int fused_strips(const Variant& variant) {
  return variant.short_keys > 2 * kGroupRows ? 2 : 1;
}

struct Resources {
  int threads;
  int producer_registers;  // per thread, once the warpgroups have traded
  int consumer_registers;
  int shared_bytes;
  bool epilogue_buffers;  // if there is room for them
};

Resources resources_of(const Variant& variant, const Schedule& schedule);

// How a block's 64K registers are shared out between its producer and so many consumer warpgroups,
// from two up. Two leave a choice of whom to favour.
std::pair<int, int> register_shares(int groups, bool favours_producer);

// An estimate, from what ptxas spills without them.
int feature_registers(const Variant& variant, const Schedule& schedule);

void define_pipeline(Config& config, const Schedule& schedule, const Resources& resources);

void check_resources(const Resources& resources, int least_registers, Reasons& reasons);

void check_schedule(const Variant& variant, const Schedule& schedule, Reasons& reasons);

// Cuts a schedule down until it leaves room for the variant's features.
Schedule fitted(const Variant& variant, Schedule schedule);

// Whether this family's kernel reads a mask's summary, which it does in any shape class.
bool has_summary(Variant variant);

}  // namespace attnjit::generator::hopper
