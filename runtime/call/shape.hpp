// A call's sizes and options, validated: all that choosing its kernels needs. No data is read, so
// pointers may be null.
#pragma once

#include <cstdint>
#include <limits>

#include "attnjit/attnjit.hpp"
#include "generator/spec/variant.hpp"
#include "runtime/call/view.hpp"
#include "runtime/call/views/block_views.hpp"
#include "runtime/call/views/function_views.hpp"

namespace attnjit::runtime {

// Kernels index with 32-bit integers, and add lengths to each other.
inline constexpr std::int64_t kLongestSequence = std::int64_t{1} << 29;

// Dropout compares 15-bit draws, so its rate is rounded to a multiple of one over this.
inline constexpr int kDropoutDraws = 1 << 15;

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

constexpr bool may_have_values_in_keys(std::int64_t head_size, std::int64_t value_size) {
  return head_size > 256 && value_size <= head_size;
}

struct Shape {
  explicit Shape(const Attention& call);

  const AxisOrders& orders;
  std::int64_t batch = 0;
  std::int64_t groups = 0;  // one, unless q has five axes
  std::int64_t group_heads = 0;
  std::int64_t group_key_heads = 0;
  std::int64_t heads_per_key = 0;  // that read the same memory, as they do from an expanded k
  std::int64_t queries = 0;
  // With pages, as many as a row of the table has room for. With key_indices, each query's count.
  std::int64_t keys = 0;
  std::int64_t head_size = 0;
  std::int64_t value_size = 0;
  DType dtype;  // of q; or if that is in e4m3, the 16-bit type of the output and the bias
  DType query_dtype;
  DType key_dtype;
  DType out_dtype;
  std::int64_t pool_pages = 0;  // both are zero unless k and v are pools
  std::int64_t page_size = 0;
  bool values_in_keys = false;
  bool has_token_scales = false;  // the scales then have k's axes, and evenly spaced heads

  Causal causal;
  std::int64_t diagonal;
  // With the causal mask and the diagonal in it, so a reach may be negative. kLongestSequence is no
  // bound.
  Window window;
  generator::BandKind band = generator::BandKind::none;
  float scale = 1;
  float masked_score = -std::numeric_limits<float>::infinity();
  int dropped_draws = 0;  // of kDropoutDraws
  std::uint64_t seed;
  std::uint64_t offset;
  std::int64_t splits;
  std::int64_t sm_margin;
  bool batch_invariant;
  bool must_decode;     // whatever its lengths
  bool asks_for_order;  // its schedule names dkvq

  // A forward whose workspace is too small takes only what it cannot do without. That includes the
  // summary of a boolean mask, if its kernel reads one.
  bool is_frugal = false;
  bool needs_summary = false;

  bool reuses_plan = false;  // never in the forward that a backward may run

  View mask_summary;  // the caller's room for it, which a forward writes and a backward reads

  // Those that the call itself asks for. A 16-bit bias counts as a direct one.
  generator::Features features;

  std::int64_t sequences = 0;
  View q_starts, kv_starts, kv_lengths, mask, key_mask, bias, alibi_slopes, sinks, dropout_state;
  View page_table, q_scale, k_scale, v_scale;
  struct {
    int q = -1, k = -1, v = -1;
  } scale_shifts;    // for inputs in e4m3, as in kernel::Scales
  View key_indices;  // along the batch, rows and columns; a row's entries are contiguous
  BlockViews blocks;
  FunctionViews functions;

  [[nodiscard]] std::int64_t heads() const { return groups * group_heads; }
  [[nodiscard]] std::int64_t key_heads() const { return groups * group_key_heads; }
  [[nodiscard]] bool has_rows() const { return batch > 0 && heads() > 0 && queries > 0; }
  [[nodiscard]] bool has_keys() const { return batch > 0 && heads() > 0 && keys > 0; }
  [[nodiscard]] bool has_e4m3_inputs() const { return query_dtype == DType::e4m3; }
  [[nodiscard]] bool is_ragged() const { return q_starts || kv_lengths; }

  // Whether the call would have Feature::invariant if it were packed.
  [[nodiscard]] bool wants_invariance() const { return batch_invariant && splits <= 1; }

  [[nodiscard]] bool is_custom() const { return blocks || functions.code(); }
  [[nodiscard]] bool is_sparse() const {
    return blocks || features.has(generator::Feature::mask_function);
  }

  // Of one sequence.
  [[nodiscard]] std::int64_t mean_queries() const { return queries / packing(); }
  [[nodiscard]] std::int64_t mean_keys() const { return page_table ? keys : keys / packing(); }

  // The parts that a batch is cut into, as kernel::SequenceLayout describes them.
  [[nodiscard]] std::int64_t segments() const { return q_starts ? sequences + 2 : batch; }

  // The most tiles that one head of so many rows can have.
  [[nodiscard]] std::int64_t most_tiles(std::int64_t rows, std::int64_t tile_rows) const;

  [[nodiscard]] Form query_form(std::int64_t columns, const char* reason) const;
  [[nodiscard]] Form key_form(std::int64_t columns, const char* reason) const;
  [[nodiscard]] Form token_scale_form() const;
  [[nodiscard]] Form out_form(const char* reason) const;
  [[nodiscard]] Form score_form(DType type, bool broadcasts) const;
  [[nodiscard]] Form lse_form() const;
  [[nodiscard]] Form statistics_form() const;
  [[nodiscard]] Form sinks_form() const;

 private:
  [[nodiscard]] std::int64_t packing() const { return q_starts && sequences > 0 ? sequences : 1; }

  void read_sizes(const Attention& call);
  void read_options(const Attention& call);
  void read_band(const Attention& call);
  void read_sequences(const Attention& call);
  void read_pool(const Attention& call);
  void read_pages(const Attention& call);
  void read_key_indices(const Attention& call);
  void read_scales(const Attention& call);
  void read_input_scales(const Attention& call);
  void read_score_tensors(const Attention& call);
  void read_features();
  void check_limits() const;
};

Form dropout_state_form();

// Makes v a view of as many of k's first columns as it has.
void put_values_in_keys(Attention& call);

// append_kv takes these tensors too.
Form list_form(DType dtype, std::int64_t count, const char* reason);
Form page_table_form(std::int64_t sequences, std::int64_t pages);
Form head_scale_form(const AxisOrders& orders, Extents sequences_and_heads);
Form token_scale_form(const AxisOrders& orders, const Extents& cache);
std::int64_t packed_sequences(const Input& q_starts, const char* packed, std::int64_t batch);
std::int64_t pages_per_sequence(const Input& page_table, std::int64_t page_size);

// Whether a k_scale or v_scale of this shape has a value for each token of keys of that shape.
bool is_per_token(const Dims& scale, const Dims& keys);

// As a float. One that is below one stays so, and does not come to drop everything.
float dropout_rate_of(double rate);

// The call's own, or else the family that its splits need or that ATTNJIT_FAMILY names.
std::string_view forced_family(const Attention& call);

}  // namespace attnjit::runtime
