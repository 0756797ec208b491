// A call's matrices in float64, and each query's softmax, from which all its results follow.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "runtime/reference/scores.hpp"

namespace attnjit::reference {

using Index = std::int64_t;
using Vector = std::vector<double>;

// The rows of q, k, v or their like, converted as they are first needed.
class Matrices {
 public:
  explicit Matrices(const HostTensor& tensor) : Matrices(tensor, tensor.dtype) {}

  // Its elements are rounded to this type, as kernels round a grad_out in f32.
  Matrices(const HostTensor& tensor, DType rounded)
      : heads(Scorer::heads_of(tensor)),
        columns(tensor.sizes[tensor.sizes.size() - 1]),
        tensor_(tensor),
        rounded_(rounded) {}

  // As many of the tensor's first columns as `like` has. Rows start where they would in that.
  Matrices(const HostTensor& tensor, const HostTensor& like)
      : heads(Scorer::heads_of(tensor)),
        columns(like.sizes[like.sizes.size() - 1]),
        tensor_(tensor),
        rounded_(tensor.dtype) {}

  const Index heads;
  const Index columns;

  [[nodiscard]] Index start(Index batch, Index row, Index head) const {
    return ((batch * tensor_.sizes[1] + row) * heads + head) * columns;
  }

  [[nodiscard]] Index start(const Row& row) const {
    return start(row.sequence.batch, row.sequence.first_query + row.query, row.head);
  }

  const Vector& row(Index start);

 private:
  [[nodiscard]] float element(Index index) const;

  const HostTensor& tensor_;
  DType rounded_;
  std::map<Index, Vector> rows_;
};

// The value is the dot product; the allowance, the sum of its terms' magnitudes.
Expected dot(const Vector& a, const Vector& b);

// Adds term * factor * values, unless `sums` is null.
void add_row(Expected* sums, const Expected& term, double factor, const Vector& values);

struct VisibleKey {
  Index key;
  Index k_start;
  Index v_start;
  Score score;
  double kept;  // dropout's factor, and that of quantised values
  double weight = 0;
};

struct Softmax {
  std::vector<VisibleKey> keys;
  Expected lse{-HUGE_VAL, 0};
  double sink_weight = 0;
  double weight_error = 0;  // relative, before a weight is rounded for a product
  double relative = 0;      // the error of a weight times a value, after the result is rounded too
  double floor = 0;         // where a weight underflows
};

class Operands {
 public:
  // Under dropout, `outputs` has the `keep` mask.
  Operands(const Inputs& inputs, const Tensors& outputs);

  const Scorer scorer;
  const DType dtype;  // of the products' factors
  Matrices q, k, v;
  std::optional<Matrices> grad_out;

  Softmax softmax_of(const Row& row);

  // Of the keys, or their tangents, in the row's head. Empty unless kernels might correct dQ for
  // it.
  const Vector& common_part_of(const Row& row, Matrices& keys);

  [[nodiscard]] Index lse_index(const Row& row) const;

 private:
  [[nodiscard]] double dropout_factor(const Row& row, Index key) const;
  double longest_key(const Sequence& sequence, Index key_head);
  std::vector<VisibleKey> visible_keys(const Row& row);

  const Inputs& inputs_;
  const Tensors& outputs_;
  std::map<std::pair<Index, Index>, double> longest_keys_;  // by sequence and key head
  std::map<std::tuple<Index, Index, const Matrices*>, Vector> common_parts_;
};

}  // namespace attnjit::reference
