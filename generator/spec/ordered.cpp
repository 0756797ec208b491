#include "generator/spec/ordered.hpp"

#include "templates/abi/ordered_arguments.h"

namespace attnjit::generator {
namespace {

constexpr int kWidest = kernel::kBlockPieces * kernel::kPieceSide;

}  // namespace

void check_ordered(const Variant& variant, Reasons& reasons) {
  constexpr int kNarrowest = 32;  // a warp's part of a piece serves as its epilogue's buffer
  const int widest_value = variant.head_size > kernel::kPieceSide ? kWidest : kernel::kPieceSide;
  reasons.add_if(variant.head_size < kNarrowest || variant.head_size > kWidest ||
                     variant.value_size > widest_value,
                 "orders the backward only for head sizes from {} to {}, and values up to {}",
                 kNarrowest, kWidest, widest_value);
  const Features others =
      (kScoreChanges - Features{Feature::alibi}) | Features{Feature::ragged, Feature::dropout};
  reasons.add_if(variant.is_sparse() || variant.all_features().has_any(others),
                 "orders the backward only for equally long sequences, with a band and ALiBi at "
                 "most");
}

bool can_order(const Variant& variant) {
  Reasons reasons;
  check_ordered(variant, reasons);
  return variant.architecture == kHopper && is_half(variant.dtype) && !reasons.any();
}

bool gains_by_order(const Variant& variant, std::int64_t length) {
  const bool is_narrow = variant.head_size <= kernel::kPieceSide;
  // A piece costs as much where its panel is partly empty.
  if (!can_order(variant) || (!is_narrow && variant.head_size < kWidest)) return false;
  // Each tile starts and ends more slowly, and a band's tiles are short.
  return length >= (is_narrow ? 300 : 600) + (variant.band == BandKind::none ? 0 : 400);
}

}  // namespace attnjit::generator
