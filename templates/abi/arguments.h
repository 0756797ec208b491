// What a launch passes to a kernel. The host compiler and NVRTC both read this file, so it uses
// built-in types only. Strides count bytes, and an absent tensor's data is null.
#pragma once

#include "abi/function_inputs.h"
#include "abi/mask_summary.h"

namespace attnjit::kernel {

enum class Element { f16, bf16, f32 };

// The driver's CUtensorMap.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
};

// For n < 2^31, n / value == (high word of n * multiplier, plus n) >> shift.
struct Divisor {
  unsigned value;
  unsigned multiplier;
  unsigned shift;
};

constexpr Divisor divisor_of(long long value) {
  const auto divisor = static_cast<unsigned long long>(value > 1 ? value : 1);
  unsigned shift = 0;
  while (1ULL << shift < divisor) ++shift;
  return {static_cast<unsigned>(divisor),
          static_cast<unsigned>((((1ULL << shift) - divisor) << 32) / divisor + 1), shift};
}

// A tensor of contiguous rows, or of one value for each row.
struct RowView {
  char* data;
  long long batch_stride;
  long long head_stride;
  long long row_stride;
};

// Q, K, V, the output or one of their gradients. Kernels for aligned tensors with evenly spaced
// heads use only the base.
struct MatrixView : RowView {
  long long column_stride;
  long long group_excess;  // of the stride between groups over that of their heads
  Divisor per_group;
  int has_word_pairs;  // whether each even column starts an aligned word of two elements
};

// A tensor with any strides. It keeps the two head axes of a five-axis call apart, so that it can
// broadcast along either.
struct StridedView {
  char* data;
  long long batch_stride;
  long long group_stride;
  long long head_stride;
  long long row_stride;
  long long column_stride;
};

// How query heads map to the other head axes.
struct Heads {
  Divisor per_group;  // heads in one group of a five-axis call
  Divisor gqa_ratio;  // query heads that read one key head: 1 for MHA, all of them for MQA
};

// The rows of a tensor that belong to a sequence. It uses the first `count` of its `slots`.
struct Span {
  int start;
  int count;
  int slots;
};

struct Sequence {
  int index;
  int batch;
  Span queries;
  Span keys;
  int is_broken;  // its offsets, length or pages are out of range, so its results are NaN
};

// A batch is cut into segments. In a packed (varlen) batch, the first and the last are the unused
// rows before and after the sequences; otherwise each batch entry is one.
struct SequenceLayout {
  int queries;
  int keys;
  int segments;
  int is_paged;  // each sequence then has `keys` places of its own, and starts at its key_starts
  const int* query_starts;  // FlashAttention's cu_seqlens_q; null unless the batch is packed
  const int* key_starts;    // its cu_seqlens_k
  const int* key_lengths;   // its seqused_k
};

// Query i sees keys i - left to i + right, counted from the diagonal that `bottom_right` selects.
// One reach is negative where the caller has moved the band off that diagonal.
struct Band {
  int left;
  int right;
  int bottom_right;
};

// The scale that the softmax applies. It must be positive, so the sign is applied apart from it.
struct ScoreScale {
  float sign;       // -1, 0 or 1
  float magnitude;  // positive
  float to_log2;    // magnitude * log2(e)
  // With the sign. The least float stands in for zero, which would turn a hidden score into NaN.
  float signed_to_log2;
  // In bf16 and f32, the forward gives a score equal to row_max the weight 2^-headroom.
  float headroom;
  float top_weight;
  float per_top_weight;
};

// Where a kernel has any of these, they apply the call's scale and the softmax's is one.
struct ScoreChanges {
  float scale;
  float softcap;
  float scale_over_softcap;
  float masked_score;  // what the key mask adds
  StridedView alibi_slopes;
  StridedView bias;
  StridedView mask;
  StridedView key_mask;
  int has_bias_pairs;  // whether every even key of a sequence starts two aligned floats of the bias
};

struct DropoutOptions {
  unsigned long long seed;
  unsigned long long offset;
  const unsigned long long* state;  // a further seed and offset, added to those
  unsigned kept_draws;              // of the 2^15 that a score can get; in both halves
  float kept_scale;
  unsigned flip;       // all ones or zero, as drop_pair explains
  unsigned threshold;  // likewise; in both halves
};

// A pool of keys and values has a page where others have a batch entry.
struct Pages {
  RowView table;  // its batch entries are sequences, and its rows their pages
  Divisor size;
  int last;  // of the pool
};

// A logit for each query head. They are read too seldom for their type to be baked into a kernel.
struct Sinks : StridedView {
  Element type;
};

// What defines the attention, whichever pass computes it.
struct Call {
  SequenceLayout sequences;
  Heads heads;
  Band band;
  ScoreScale scale;
  int alibi_shift;  // from the band's diagonal to the key that ALiBi counts from
  ScoreChanges changes;
  Sinks sinks;
  DropoutOptions dropout;
  FunctionInputs functions;
  Pages pages;
};

// What the forward leaves for the backward: LSE = row_max * scale.magnitude + log2_sum * ln 2. The
// two stay apart because a large row_max would absorb the sum. row_max is whatever the softmax
// subtracted, which may lag behind the true maximum, or be zero.
struct alignas(8) RowStatistics {
  float row_max;
  float log2_sum;
};

// What the backward's preprocessing leaves for a query: P = 2^((S - offset) * signed_to_log2 -
// base), and dS = P * (dP - delta). delta is rowsum(dO * O), less any gradient of the LSE.
struct alignas(16) RowTerms {
  float base;
  float delta;
  float offset;  // zero unless the row's scores are large
  float spare;   // for a note between the warps of one kernel
};

// The tile scheduler's arguments for equally long sequences, whose tiles it finds by arithmetic.
struct RegularTiles {
  Divisor tiles_per_head;
  Divisor inner;  // the heads, or the batch size if `batch_is_inner`
  int batch_is_inner;
  unsigned work_items;  // each a long tile paired with a short one, or a single tile
  unsigned pairs;       // the first work items, from whole heads; single tiles follow
  Divisor last_heads;   // those of the single tiles, under a band
  unsigned paired_heads;
  int first_row;  // of each head's first tile; zero or negative
};

// The same for a kernel whose tiles of keys hand dQ on to each other. In each round, every plane (a
// head of a batch entry) that has started gives its next tile, until it has none left.
struct OrderedTiles {
  unsigned items;
  unsigned planes;
  unsigned tiles_per_plane;
  unsigned first_planes;  // that start in the first round
  Divisor period;         // the rounds from one start to the next
  unsigned each_period;   // the planes that start then
  unsigned last_planes;   // at least so many start together at the end
  Divisor heads;
};

struct ListedTile {
  Sequence sequence;
  int row;
};

// Some of the grid's blocks, and the consecutive tiles of every list that they work through.
struct GridPartition {
  Divisor tiles;
  unsigned first_tile;
  unsigned first_block;
  unsigned blocks;
};

// Tiles with far more work than the rest have blocks of their own. There may be none.
struct GridPartitions {
  GridPartition heavy;
  GridPartition usual;
};

// The tile scheduler's arguments for a varlen batch or a sparse mask: the tiles of a plane, from
// the most work to the least. In a varlen batch a plane is a head, and otherwise a head of one
// batch entry. Planes share a list unless their sparse masks differ.
struct TileList {
  ListedTile* tiles;
  GridPartitions* partitions;
  unsigned capacity;  // of one list
  unsigned planes;
  Divisor section_planes;  // that are worked on together; they divide the planes
  Divisor heads;
  unsigned batch_step;  // in tiles
  unsigned head_step;
};

// A range of columns throughout which a block-sparse mask treats each strip of a tile's rows alike.
// A strip has 16 rows, and the bounds are multiples of 16. Bit s of `strips` says that strip s is
// shown, and bit 16 + s that it is partial: the mask function decides each of its scores.
struct alignas(16) BlockRange {
  int begin;
  int end;
  unsigned strips;
  unsigned mask_bits;  // its first line of cached mask bits; see sparse/mask_bits.cuh
};

constexpr unsigned kNoMaskBits = ~0u;
constexpr int kMaskLineBytes = 128;

// A tile's ranges ascend, after a sentinel that shows nothing and begins at column zero.
struct alignas(16) TileRanges {
  unsigned last;
  unsigned count;  // without the sentinel
  int first_column;
  float work;  // NaN if the lists lack some of its blocks
};

// Each tile has a slot, which sparse/ranges.cuh works out. A step is zero where the mask repeats.
struct RangeTable {
  TileRanges* tiles;
  BlockRange* ranges;
  unsigned* mask_bits;
  unsigned head_slots;
  unsigned segment_step;
  unsigned head_step;
};

// Where tiles are too few to fill the GPU, each is split: its blocks are divided, and so are the
// query heads that meet a tile of keys. The tile scheduler takes each split for a head. Splits
// write f32 parts, which helpers/add_splits.cuh adds up.
struct Splits {
  Divisor count;
  Divisor of_heads;
  Divisor of_columns;
};

constexpr int kMostTileSplits = 32;

constexpr int kTickets = 16;  // counters, one for each launch of a call that draws its tiles

// The pair family's tile schedule. A batch slice is one index along the axis that the bias
// broadcasts over, so all of them share the bias. They are divided into batch splits, and a work
// item is one tile of one head in one such split. The divisors decompose its index, fastest first.
struct PairGrid {
  Divisor heads;  // of one group
  Divisor row_tiles;
  Divisor batch_splits;
  unsigned work_items;
  int slices;  // that share one bias
  int slices_per_split;
  int slices_are_groups;   // or else batch entries
  int allows_short_cut;    // the scale is in the range that the no-max softmax can take
  float masked_product;    // masked_score / scale
  float product_per_log2;  // 1 / (scale * log2(e))
};

// The pair family's boxes are as narrow as TMA's swizzles allow.
constexpr int narrow_row_bytes(long long halves) {
  return halves <= 16 ? 32 : halves <= 32 ? 64 : 128;
}

// Of such a row and eight ones after it.
constexpr int columns_with_ones(long long halves) { return narrow_row_bytes(halves) / 2 + 8; }

constexpr int kChunkKeys = 256;  // whose bias gradients a warp of the pair family holds

// A tensor that is copied to shared memory. Only TMA needs the map. A ragged batch's has no strides
// of its own.
struct MappedTensor {
  TensorMap map;
  MatrixView view;
};

// Such a map's last two axes count bytes in these units, and have this many steps each.
constexpr long long kFineOffsetBytes = 16;
constexpr long long kOffsetSteps = 1LL << 30;
constexpr long long kCoarseOffsetBytes = kFineOffsetBytes * kOffsetSteps;

// The sum of a row's score gradients, which is the gradient of a number added to all its scores.
struct alignas(8) RowGradient {
  float sum;
  float key_share;  // of the row's weight; its sink has the rest
};

// The part that the keys of each head and sequence have in common; see scores/residue.cuh. It is a
// fraction of a mean key. The slots of a head's sequences lie side by side.
struct CommonKeys {
  char* means;       // in the keys' type, padded with zeros; unwritten where the fraction is zero
  float* fractions;  // null if there is no correction
  int* finds;        // for each block that searched, whether any of its fractions is not zero
  int searchers;
  unsigned sequences;
  RowView row_gradients;  // of RowGradient; null where every sum is zero
};

constexpr int kMostCommonKeySearchers = 288;  // blocks, which leave room for the row terms

constexpr int common_key_columns(long long head_size) {
  return static_cast<int>((head_size + 7) / 8 * 8);
}

// What every main loop takes. A tile of one side, queries or keys, stays resident while blocks of
// the other stream past. Each side has a matrix as wide as the head (qk: Q or K) and one as wide as
// the values (vo: dO or V).
// NOLINTNEXTLINE(*.Padding): with the fields in their tightest order, d128 dkv spills
struct MainloopArguments {
  MappedTensor resident_qk;
  MappedTensor resident_vo;
  MappedTensor streamed_qk;
  MappedTensor streamed_vo;
  MappedTensor streamed_terms;
  MappedTensor staged_bias;
  Call call;
  RegularTiles regular;
  unsigned* ticket;  // counts the work items that are drawn; null if they are dealt
  Splits splits;
  TileList list;
  RowView terms;
  int heads_per_tile;  // under GQA, the query heads whose gradients a tile of keys adds up
  char* partial_sums;  // workspace, for kernels that cannot finish a sum in registers
  PairGrid pair;
  RangeTable ranges;
  int page_box_rows;      // that TMA copies at a time; no such box crosses a page's end
  int overlaps_previous;  // set if it needs nothing from any kernel that may still run
  CommonKeys common_keys;
  int follows_correction;  // set if the kernel before changes the terms wherever it corrects dQ
  MaskSummary summary;
  OrderedTiles ordered;
  int shares_heads;  // set if an ordered backward leaves those that need correcting to dq and dkv
};

struct ForwardArguments {
  MainloopArguments mainloop;
  MatrixView out;
  RowView lse;
  RowView statistics;
  const int* only_if;  // if there is such a flag, and it is zero, the kernel does nothing
  RowView out_parts;   // if tiles are split; the statistics are then the parts' too
};

struct GradientArguments {
  MainloopArguments mainloop;
  MatrixView qk;     // dQ or dK
  MatrixView vo;     // dV
  RowView sums;      // of each key's score gradients
  RowView qk_parts;  // if tiles are split
  RowView vo_parts;
};

// A gradient that many blocks add to, as fixed_point.cuh explains.
struct FixedPointSums {
  unsigned long long* magnitudes;  // a count for each of a float's exponents
  unsigned long long* sums;
};

constexpr int kFloatExponents = 256;

struct TensorGradientArguments {
  MainloopArguments mainloop;
  FixedPointSums gradient;
  int tensor;    // among the functions' inputs
  int measures;  // or else adds
};

// Counts along the axes that a tensor may broadcast over.
struct OuterAxes {
  int batches;
  int groups;
  int heads;
};

struct BiasGradientArguments {
  MainloopArguments mainloop;
  StridedView gradient;
  OuterAxes kept;
  OuterAxes summed;
  int stores_pairs;  // whether every even key of a sequence starts an aligned pair
  Divisor splits;
  OuterAxes split_steps;  // as many as the splits along one summed axis, and one along the others
  RowView parts;          // null unless there are several
};

// Each batch split writes a part of the bias's gradient, whose rows are padded to whole steps.
constexpr int kPartColumnStep = 64;

// A part in f16 could overflow where the sum does not.
constexpr Element part_type(Element bias) { return bias == Element::bf16 ? bias : Element::f32; }

struct PairBiasGradientArguments {
  GradientArguments queries;
  MatrixView parts;  // its batch entries are the outer ones, and its groups the batch splits
};

}  // namespace attnjit::kernel
