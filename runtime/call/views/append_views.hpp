// A call of append_kv, validated. No data is read.
#pragma once

#include "attnjit/attnjit.hpp"
#include "runtime/call/view.hpp"

namespace attnjit::runtime {

struct AppendViews {
  explicit AppendViews(const Append& call);

  const AxisOrders& orders;
  View k, v, k_cache, v_cache, slots, page_table, kv_lengths, q_starts, k_scale, v_scale;
  View rotary_cos, rotary_sin, positions, q, q_out;
  std::int64_t sequences = 0;
  std::int64_t capacity = 0;  // the keys that a sequence has room for, or with slots the cache
  bool has_token_scales = false;

  [[nodiscard]] auto views() const {
    return joined(k, v, k_cache, v_cache, slots, page_table, kv_lengths, q_starts, k_scale, v_scale,
                  rotary_cos, rotary_sin, positions, q, q_out);
  }

 private:
  void read_rows(const Append& call);
  void read_places(const Append& call);
  void read_sequences(const Append& call);
  void read_scales(const Append& call);
  void read_rotary(const Append& call);
  void read_queries(const Append& call);

  [[nodiscard]] Extents extents(const char* name, const Dims& sizes) const;
  [[nodiscard]] View token_indices(const char* name, const Input& tensor) const;
};

}  // namespace attnjit::runtime
