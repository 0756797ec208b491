// Masks and scores of the caller's own: block lists and functions. docs/custom.md has the rules.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "attnjit/tensor.hpp"

namespace attnjit {

/// For each block of queries, the blocks of keys that it sees, in i32 and in FlashAttention-4's
/// form. The mask function has the last word on a "mask" block, and is not asked about a full one.
/// A block in neither list is hidden. Axes of size one broadcast.
template <class Data>
struct BasicBlockLists {
  BasicTensor<Data> mask_block_cnt{};  ///< [batch, heads, query blocks]
  BasicTensor<Data> mask_block_idx{};  ///< [batch, heads, query blocks, key blocks or fewer]
  BasicTensor<Data> full_block_cnt{};  ///< Optional, and likewise.
  BasicTensor<Data> full_block_idx{};
  std::int64_t query_block = 128;  ///< A multiple of 16.
  std::int64_t key_block = 128;    ///< Likewise.
};

using BlockLists = BasicBlockLists<const void>;
using OutputBlockLists = BasicBlockLists<void>;

template <class Data>
struct BasicNamedTensor {
  std::string name;
  BasicTensor<Data> tensor;
};

using NamedInput = BasicNamedTensor<const void>;
using NamedOutput = BasicNamedTensor<void>;

struct NamedScalar {
  std::string name;
  /// Functions get an int, which it must fit, or a float.
  std::variant<std::int64_t, double> value;
};

/// Each function is a CUDA C++ expression, or a body that returns, over the ints b, h, q_idx and
/// kv_idx. It reads a tensor as name[i][j], with each index clamped to its axis. The values of
/// tensors and scalars change without a compile.
struct Functions {
  std::string mask{};   ///< True where a query sees a key.
  std::string score{};  ///< Gives the new value of the float `score`.
  std::vector<NamedInput> tensors{};
  std::vector<NamedScalar> scalars{};
};

}  // namespace attnjit
