// The results of the JVP and the double backward: the forward's and the backward's definitions,
// differentiated line by line in the tangents' direction.
#pragma once

#include <optional>
#include <vector>

#include "runtime/reference/operands.hpp"

namespace attnjit::reference {

// The kernels read out, tangent_out and tangent_lse, each of which is held to an allowance of its
// own. What follows from one is therefore allowed the error that it has in `outputs`. The worst
// that it could have is a hundred times as much, and would hide a missing term.
class TangentReference {
 public:
  TangentReference(const Inputs& inputs, const Tensors& outputs, Operands& operands, Tally& tally);

  void add_query(const Row& row, const Softmax& softmax);

 private:
  // A key's score, or the sink.
  struct Logit {
    const VisibleKey* key = nullptr;
    Expected weight;
    Expected tangent;
    Expected slope{};  // in the product of query and key
    Expected slope_tangent{};
  };

  struct Query {
    const Row& row;
    std::vector<Logit> keys{};  // without those whose score is -inf
    Logit sink{};
    double lse_tangent = 0;
    Vector out{};
    Vector out_tangent{};
    double summing = 0;  // the relative error of a term in a sum of products
  };

  // The backward's delta: the weighted mean of the weights' gradients, less the LSE's gradient.
  struct Delta {
    Expected value;
    Expected tangent;
  };

  // A tensor's tangent, whose rows are zeros if it is absent.
  class Direction {
   public:
    Direction(const HostTensor* tangent, Index columns) : zeros_(columns) {
      if (tangent != nullptr) given_.emplace(*tangent);
    }

    const Vector& row(Index start) { return given_ ? given_->row(start) : zeros_; }

    std::optional<Matrices>& given() { return given_; }

   private:
    Vector zeros_;
    std::optional<Matrices> given_;
  };

  // How far from L' a kernel may centre a row's score tangents, and how much of the row's weight
  // it may have added by an earlier centre.
  struct Centring {
    double distance = 0;
    double stale_weight = 0;
  };

  Logit logit_of(const Row& row, const Softmax& softmax, const VisibleKey& key);
  Query query_of(const Row& row, const Softmax& softmax);

  [[nodiscard]] Centring centring_of(const Query& query) const;
  void add_lse_tangent(const Query& query, const Centring& centring);
  void add_out_tangent(const Query& query, const Centring& centring);

  Delta delta_of(const Query& query);
  void add_gradient_tangents(const Query& query);
  void add_sink_gradient_tangent(const Query& query, const Expected& lse_tangent,
                                 const Delta& delta);

  // The exact value, with the error of that element of `outputs`.
  [[nodiscard]] Expected as_read(const char* name, Index index, double exact) const;

  // Rounded for a product, and by the sum that it enters.
  [[nodiscard]] Expected factor_of(const Query& query, const Expected& number) const;

  // With its share of the rounding of the result that it is a term of.
  [[nodiscard]] Expected term_of(const char* name, const Expected& number) const;

  const Inputs& inputs_;
  const Tensors& outputs_;
  Operands& call_;
  Tally& tally_;
  Matrices out_;
  Direction q_, k_, v_;
  const HostTensor *bias_, *sinks_;  // their tangents
};

}  // namespace attnjit::reference
