// A mask tensor's summary, as helpers/sparse/summarise_mask.cuh writes it and
// sparse/mask_summary.cuh reads it.
#pragma once

namespace attnjit::kernel {

// A plane is the mask of one batch entry and head, or of all that share it. Each axis of scores is
// cut into at most 32 equal cells.
struct StripSummary {
  int begin;  // of the keys that any of its 16 queries sees
  int end;
  unsigned cells;  // a bit for each that has such keys
  float gap;       // at least, between the addends that are shown and the others
  int has_values;  // whether any that is shown is not zero
};

// Addends up to this one are taken for a mask's, and those above it for a bias's.
constexpr float kHighestLowered = -8192;

// Two scores that differ by this much have all but overflowed.
constexpr float kGapBeyondScores = 0x1p126f;

// Lines of mask bits, as in sparse/mask_bits.cuh. Steps count lines, and are zero where the mask
// repeats. Kernels read past the last column, and the band hides what they find there.
struct MaskLines {
  unsigned* words;
  unsigned plane_step;
  unsigned strip_step;
  unsigned word_step;
  unsigned last_strip;
};

// The largest in some of a batch entry's queries and keys.
struct Magnitudes {
  float q;
  float k;
};

struct MaskSummary {
  StripSummary* strip_summaries;
  MaskLines of_queries;
  MaskLines of_keys;
  Magnitudes* magnitudes;
  int scanners;           // that each wrote Magnitudes for a batch entry
  float gap_per_product;  // the most that two scores differ, over the product of those
  unsigned batch_step;    // in planes
  unsigned group_step;
  unsigned head_step;
  int strips;  // of a plane; one if all queries share a row, and none if there is no summary
  int query_cell_shift;
  int key_cell_shift;
  int skips_any;  // or else only the blocks after the last that is shown
};

}  // namespace attnjit::kernel
