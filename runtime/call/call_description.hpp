// A call in users' terms, as flags and manifests give it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "attnjit/attnjit.hpp"
#include "generator/spec/variant.hpp"

namespace attnjit::runtime {

// Those that `with` may name.
inline constexpr std::array<std::string_view, 10> kOptionalTensors{
    "bias",  "f32_bias",   "mask",        "key_mask",    "alibi_slopes",
    "sinks", "kv_lengths", "block_lists", "key_indices", "token_scales"};

inline constexpr std::array<std::string_view, 2> kOperations{"attention", "append_kv"};

struct CallDescription {
  std::string dtype = "bf16";
  std::int64_t head_size = 128;
  std::int64_t batch = 4;
  std::int64_t heads = 16;
  std::optional<std::int64_t> key_heads;
  std::int64_t queries = 4096;
  std::optional<std::int64_t> keys;
  std::optional<std::int64_t> value_size;
  std::optional<std::int64_t> sequences;  // if they are packed
  std::optional<std::int64_t> page_size;
  std::string query_dtype;  // empty unless q, k and v are all in e4m3
  std::string key_dtype;    // empty unless keys and values are quantised
  std::vector<std::string> with;
  bool values_in_keys = false;
  bool is_append = false;  // of which only the two types count
  bool backward = false;
  bool jvp = false;
  bool double_backward = false;
  Attention options;                   // with no tensors but block lists and those of the functions
  std::shared_ptr<const void> memory;  // on the host, if those have any

  // `call` leaves these out. Only manifests give them, but for the schedule of `warm`.
  generator::Layout layout = generator::Layout::even_heads;
  std::string schedule;
  LengthRange lengths;
  int number = 0;  // of its item, from one

  // With no device memory behind it. It lasts no longer than the description.
  [[nodiscard]] Attention call() const;

  [[nodiscard]] generator::StageSet stages() const {
    return generator::stages_with(backward, jvp, double_backward);
  }

  [[nodiscard]] bool has(std::string_view tensor) const {
    return std::find(with.begin(), with.end(), tensor) != with.end();
  }

  [[nodiscard]] DType cache_dtype() const;
};

}  // namespace attnjit::runtime
