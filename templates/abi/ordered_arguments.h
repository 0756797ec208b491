// The arguments of the backward whose tiles of keys add up dQ in a fixed order.
#pragma once

#include "abi/arguments.h"

namespace attnjit::kernel {

// A block's dQ has two pieces: halves of its columns, or with a narrow head halves of its queries.
constexpr int kBlockPieces = 2;
constexpr int kPieceSide = 64;

constexpr int ordered_block(long long head_size) {
  return head_size > kPieceSide ? kPieceSide : kBlockPieces * kPieceSide;
}

constexpr int piece_columns(long long head_size) {
  return head_size > kPieceSide ? kPieceSide : static_cast<int>(head_size);
}

constexpr int piece_floats(long long head_size) { return kPieceSide * piece_columns(head_size); }

// A block's RowTerms lie apart by kind. Among each 16 queries, the four of a lane are adjacent.
enum class TermKind { base, delta, offset };

constexpr int kTermKinds = 3;

constexpr int place_of_term(int query) {
  return query / 16 * 16 + query % 8 / 2 * 4 + query / 8 % 2 * 2 + query % 2;
}

// Contiguous, with the axes batch, head and block.
struct OrderedBlocks {
  float* terms;
  float* sums;      // of each piece
  unsigned* turns;  // for each piece, the first key of the tile that comes next
  unsigned heads;
  unsigned blocks;  // of a head
  int queries;      // of a block
};

struct OrderedGradientArguments {
  GradientArguments keys;
  MatrixView grad_q;
  OrderedBlocks blocks;
};

}  // namespace attnjit::kernel
