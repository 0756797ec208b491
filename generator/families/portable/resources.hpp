// What a kernel of the portable family needs of a multiprocessor, and what each one has.
#pragma once

#include <cstdint>

#include "generator/spec/reasons.hpp"
#include "generator/spec/schedule.hpp"
#include "generator/spec/variant.hpp"

namespace attnjit::generator::portable {

// The workspace for unfinished sums is sized before a schedule is known, so that has limits.
inline constexpr int kMostWideRows = 128;
inline constexpr int kMostSliceColumns = 128;

bool uses_tensor_cores(const Variant& variant);
bool stages_bias(const Variant& variant);
bool can_pair(const Variant& variant);
bool can_slice(const Variant& variant);
bool can_cross(const Variant& variant);

// The field holds only where the others allow it, so that a schedule need not name it to fit.
bool crosses(const Variant& variant, const Schedule& schedule);

// Whether both sides stream past in chunks of columns. A wide kernel then sums a slice at a time.
bool streams_chunks(const Variant& variant);
int chunk_columns(const Variant& variant);
int slice_columns(const Variant& variant);

struct Resources {
  int threads;
  int shared_bytes;
  bool epilogue_buffers;  // if they cost no block its room
  int blocks_per_multiprocessor;
  std::int64_t partial_sum_bytes;  // of workspace, for each block
};

Resources resources_of(const Variant& variant, const Schedule& schedule);

void check_schedule(const Variant& variant, const Schedule& schedule, Reasons& reasons);

// Cuts a schedule down until it fits the architecture, and leaves room for the variant's features.
Schedule fitted(const Variant& variant, Schedule schedule);

}  // namespace attnjit::generator::portable
