// Where a call's sequences lie, and what each query scores against each key.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "runtime/reference/reference.hpp"

namespace attnjit::reference {

struct Sequence {
  std::int64_t index = -1;  // -1 for rows that belong to none
  std::int64_t batch = 0;
  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  std::int64_t first_key = 0;
  std::int64_t keys = 0;
};

// Between them they hold every query. The offsets must be valid.
std::vector<Sequence> sequences_of(const Inputs& inputs);

// Where a sequence's key lies in k and v, with their first two axes counted as one. With
// key_indices that goes by the query, and may be outside the pool.
std::int64_t stored_row(const Inputs& inputs, const Sequence& sequence, std::int64_t key,
                        std::int64_t query = 0);

// The factor in the scales of "q", "k" or "v" for that stored row, or one.
double scale_of(const Inputs& inputs, const std::string& tensor, const Sequence& sequence,
                std::int64_t slot, std::int64_t head);

// Heads are counted through all groups, and queries from the start of their sequence.
struct Row {
  const Sequence& sequence;
  std::int64_t head;
  std::int64_t query;
};

struct Score {
  double value;
  double slope;  // in the product of query and key
  double error;  // the most that float32 arithmetic moves it
};

// Of a score without a score function, in the product of query and key.
struct ScoreDerivatives {
  Expected first;
  Expected second;
};

class Scorer {
 public:
  explicit Scorer(const Inputs& inputs);

  // Of all groups together.
  [[nodiscard]] static std::int64_t heads_of(const HostTensor& matrices);

  [[nodiscard]] double scale_magnitude() const { return std::abs(scale_); }

  // Of a product, relative to the sum of its terms' magnitudes.
  [[nodiscard]] double product_error() const { return product_error_; }

  // Whether the products may be in 8 bits.
  [[nodiscard]] bool has_eight_bits() const { return has_eight_bits_; }

  // The keys that a query sees, with their scores. `product(key)` gives the product with a key, and
  // as its allowance the sum of its terms' magnitudes.
  [[nodiscard]] std::vector<std::pair<std::int64_t, Score>> scores(
      const Row& row, const std::function<Expected(std::int64_t)>& product) const;

  // The product is as above.
  [[nodiscard]] ScoreDerivatives derivatives(const Expected& product) const;

  // Whether the band and the key mask leave this key to any query of the row's sequence.
  [[nodiscard]] bool is_within_reach(const Row& row, std::int64_t key) const;

  // In a tensor that broadcasts over the scores.
  [[nodiscard]] std::int64_t index_in(const HostTensor& tensor, const Row& row,
                                      std::int64_t key) const;

 private:
  enum class Listing { hidden, partial, full };

  // For each of the sequence's keys. Without lists, all are partial.
  [[nodiscard]] std::vector<Listing> listings(const Row& row) const;

  // Whether the band hides a key that lies so far ahead of a query's own, on either side.
  [[nodiscard]] bool is_past_band(std::int64_t ahead) const;
  [[nodiscard]] bool is_before_band(std::int64_t ahead) const;

  // As far as the band, the boolean masks and holes in key_indices go.
  [[nodiscard]] bool is_visible(const Row& row, std::int64_t key) const;

  [[nodiscard]] Score capped(const Expected& product) const;
  [[nodiscard]] Score with_addends(const Row& row, std::int64_t key, Score score) const;

  // What the key mask adds.
  [[nodiscard]] double masked_score(const Row& row, std::int64_t key) const;
  [[nodiscard]] std::int64_t distance(const Row& row, std::int64_t key) const;

  const Inputs& inputs_;
  RowFunctions functions_;
  const Attention& options_;
  const Dims& q_;
  double scale_;
  bool has_eight_bits_;
  double product_error_;
  const HostTensor *mask_, *key_mask_, *bias_, *slopes_, *key_indices_;
};

}  // namespace attnjit::reference
