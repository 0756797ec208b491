// What a call may or may not have, where that changes a kernel's text. Kernels' names, stored
// files, the templates' constants and the families' refusals all follow from the table here.
#pragma once

#include <array>
#include <string_view>

#include "generator/spec/enum_set.hpp"

namespace attnjit::generator {

enum class Feature {
  ragged,  // lengths come from device memory: varlen
  staged_bias,
  direct_bias,
  f32_bias,
  additive_mask,  // the bias looks like a mask, since all heads share it
  boolean_mask,
  key_mask,
  finite_key_mask,  // it lowers scores, instead of hiding them
  softcap,
  alibi,
  sinks,
  dropout,
  uneven_heads,
  unaligned,
  tf32,
  pair_form,
  block_lists,
  decoding,
  serving,    // it may be an inference engine's step
  few_rows,   // a small tile holds a sequence's, in decoding or for short keys
  few_heads,  // too few for a kernel that has one tile for each
  few_tiles,  // too few of the forward's tallest to keep the multiprocessors evenly busy
  ordered,    // its backward is worth the pass dkvq
  paged,
  e4m3,
  i8,
  e5m2,
  token_scales,    // quantised keys and values have a scale for each token and head
  eight_bit,       // 16-bit inputs are quantised for their products
  exact,           // the call has that option, but trains or must be batch invariant
  e4m3_inputs,     // q, k and v come so; the features of a quantised cache are then absent
  block_scales,    // such k or v has more than a scale for each head
  key_indices,     // each query lists the slots that it sees
  values_in_keys,  // latent attention: v is the first columns of k
  invariant,       // a query's bits go by neither the batch nor the other queries of its sequence
  f32_out,         // though the inputs have 16 bits
  band,
  mask_function,
  score_function,
};

using Features = EnumSet<Feature>;

enum class FeatureTrait {
  changes_scores,  // templates/scores/score_changes.cuh applies it
  bends_scores,    // it gives each score a derivative of its own
  forward_alone,   // the backward's main kernels are the same with it and without
  no_backward,     // a call that has it cannot be differentiated
  shape_class,     // it describes the call's sizes, and asks nothing of a family
  hint,            // a family that does not support it serves the call as if it had none
};

struct FeatureRow {
  Feature feature;
  // In stored files and entry points. Empty for those of kImplied.
  std::string_view name;
  std::string_view constant;  // of Config, if the templates read one
  std::string_view words;     // that follow "does not support"
  EnumSet<FeatureTrait> traits{};
};

// Entry points list the names in this order.
inline constexpr auto kFeatures = [] {
  using enum Feature;
  using enum FeatureTrait;
  using Row = FeatureRow;
  return std::array{
      Row{ragged, "ragged", "kRagged", "packed sequences or kv_lengths"},
      Row{staged_bias, "staged_bias", "", "a bias", {changes_scores}},
      Row{direct_bias, "direct_bias", "", "a bias", {changes_scores}},
      Row{f32_bias, "f32_bias", "", "a bias in f32", {changes_scores}},
      Row{additive_mask, "additive_mask", "kAdditiveMask", "a bias", {changes_scores}},
      Row{boolean_mask, "boolean_mask", "kBooleanMask", "a mask for each score", {changes_scores}},
      Row{key_mask, "key_mask", "kKeyMask", "a key mask", {changes_scores}},
      Row{finite_key_mask, "masked_score", "kFiniteKeyMask", "masked_score", {changes_scores}},
      Row{softcap, "softcap", "kSoftcap", "softcap", {changes_scores, bends_scores}},
      Row{alibi, "alibi", "kAlibi", "ALiBi", {changes_scores}},
      Row{sinks, "sinks", "kSinks", "sinks", {forward_alone}},
      Row{dropout, "dropout", "kDropout", "dropout"},
      Row{uneven_heads, "uneven_heads", "", "matrices whose heads are not evenly spaced"},
      Row{unaligned, "unaligned", "",
          "matrices whose rows are not contiguous, or do not start and end at multiples of 16 "
          "bytes"},
      Row{tf32, "tf32", "kTf32", "tf32"},
      Row{pair_form, "pair", "", "", {shape_class}},
      Row{block_lists, "block_lists", "", "block lists"},
      Row{decoding, "decode", "", "", {shape_class, forward_alone}},
      Row{serving, "serving", "", "", {shape_class, forward_alone}},
      Row{few_rows, "few_rows", "", "", {shape_class, forward_alone}},
      Row{few_heads, "few_heads", "", "", {shape_class}},
      Row{few_tiles, "few_tiles", "", "", {shape_class, forward_alone}},
      Row{ordered, "ordered", "", "", {shape_class}},
      Row{paged, "paged", "kPaged", "pages", {no_backward}},
      Row{e4m3, "e4m3", "", "quantised keys and values", {no_backward}},
      Row{i8, "i8", "", "quantised keys and values", {no_backward}},
      Row{e5m2, "e5m2", "", "quantised keys and values", {no_backward}},
      Row{token_scales, "token_scales", "kTokenScales", "a scale for each token", {no_backward}},
      Row{eight_bit, "eight_bit", "", "", {hint, forward_alone}},
      Row{exact, "exact", "", "", {shape_class}},
      Row{e4m3_inputs, "e4m3_inputs", "kE4m3Inputs", "q in e4m3", {no_backward}},
      Row{block_scales, "block_scales", "", "scales for blocks of keys", {no_backward}},
      Row{key_indices, "key_indices", "kKeyIndices", "key_indices", {no_backward}},
      Row{values_in_keys, "latent", "kValuesInKeys", "", {hint, forward_alone}},
      Row{invariant, "invariant", "kInvariant", "", {hint, forward_alone}},
      Row{f32_out, "f32_out", "kF32Out", "an output in f32", {forward_alone}},
      Row{band, "", "kBoundedRight", "a causal mask or a window"},
      Row{mask_function, "", "kMaskFunction", "a mask function"},
      Row{score_function, "", "kScoreFunction", "a score function", {changes_scores, bends_scores}},
  };
}();

static_assert(kFeatures.size() <= Features::kCapacity);

template <FeatureTrait kTrait>
inline constexpr Features kFeaturesWith = [] {
  Features found;
  for (const FeatureRow& row : kFeatures) found.set(row.feature, row.traits.has(kTrait));
  return found;
}();

// A family whose main loops call the shared template supports all of these, and any that is added.
inline constexpr Features kScoreChanges = kFeaturesWith<FeatureTrait::changes_scores>;

// These only hide scores. With any other change, kernels apply the scale before the softmax.
inline constexpr Features kHidingMasks{Feature::boolean_mask, Feature::key_mask};
inline constexpr Features kScoreArithmetic = kScoreChanges - kHidingMasks;

inline constexpr Features kScoreBends = kFeaturesWith<FeatureTrait::bends_scores>;
inline constexpr Features kShapeClasses = kFeaturesWith<FeatureTrait::shape_class>;
inline constexpr Features kHints = kFeaturesWith<FeatureTrait::hint>;

// A variant's band and functions imply these.
inline constexpr Features kImplied{Feature::band, Feature::mask_function, Feature::score_function};

inline constexpr Features kEightBits{Feature::eight_bit, Feature::e4m3_inputs,
                                     Feature::block_scales};

// A variant has at most one of each of these. A staged bias comes through shared memory. Threads
// read the other two themselves, which is slower and takes any layout.
inline constexpr Features kBiases{Feature::staged_bias, Feature::direct_bias, Feature::f32_bias};
inline constexpr Features kLayouts{Feature::uneven_heads, Feature::unaligned};
inline constexpr Features kQuantised{Feature::e4m3, Feature::i8, Feature::e5m2};

}  // namespace attnjit::generator
