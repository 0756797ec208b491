// The part of an attention call that is baked into a kernel's text.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "attnjit/dtype.hpp"
#include "generator/spec/function_code.hpp"
#include "generator/spec/pass.hpp"

namespace attnjit::generator {

// A compute capability: 90 is 9.0.
struct Architecture {
  int capability = 0;

  bool operator==(const Architecture&) const = default;
};

inline constexpr Architecture kHopper{90};

// Which sides of the band are bounded. Reach and alignment are launch arguments.
enum class MaskKind { none, causal, window };

// A staged bias comes through shared memory. Threads read a direct one themselves, which is slower
// and takes any layout.
enum class BiasKind { none, staged, direct, direct_f32 };

// How a matrix lies in memory, from the best case to the worst. In the first two, rows move as
// whole 16-byte vectors. With even heads, groups and heads can be counted through as one axis.
enum class Layout { even_heads, uneven_heads, unaligned };

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
constexpr bool is_float(DType dtype) { return is_half(dtype) || dtype == DType::f32; }
constexpr bool is_quantised(DType dtype) { return dtype == DType::e4m3 || dtype == DType::i8; }

constexpr int bytes_of(DType dtype) {
  if (is_half(dtype)) return 2;
  return dtype == DType::boolean || is_quantised(dtype) ? 1 : dtype == DType::i64 ? 8 : 4;
}

constexpr std::int64_t round_up(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step * step;
}

struct Variant {
  Architecture architecture;
  DType dtype = DType::bf16;
  std::int64_t head_size = 0;
  std::int64_t value_size = 0;
  MaskKind mask = MaskKind::none;
  Pass pass = Pass::forward;
  bool ragged = false;  // whether lengths come from device memory
  BiasKind bias = BiasKind::none;
  bool boolean_mask = false;
  bool key_mask = false;
  bool finite_key_mask = false;  // whether it lowers scores, instead of hiding them
  bool softcap = false;
  bool alibi = false;
  bool sinks = false;
  bool dropout = false;
  Layout layout = Layout::even_heads;  // the worst of the matrices'
  bool tf32 = false;
  int short_keys = 0;      // as short_key_bucket gives
  bool pair_form = false;  // as Shape::has_pair_form gives
  bool block_lists = false;
  SharedCode functions{};
  bool decoding = false;  // as Shape::length_class gives
  bool few_rows = false;  // whether a small tile holds a sequence's, in decoding or for short keys
  bool paged = false;
  std::optional<DType> quantised{};  // the type of keys and values, if it is not the queries'
  bool f32_out = false;              // though the inputs have 16 bits

  bool operator==(const Variant&) const = default;

  [[nodiscard]] bool is_aligned() const { return layout != Layout::unaligned; }
  [[nodiscard]] DType bias_dtype() const {
    return bias == BiasKind::direct_f32 ? DType::f32 : dtype;
  }

  [[nodiscard]] bool has_mask_function() const { return functions && !functions->mask.empty(); }
  [[nodiscard]] bool has_score_function() const { return functions && !functions->score.empty(); }

  // Whether tiles meet only the blocks that a table of runs gives them.
  [[nodiscard]] bool is_sparse() const { return block_lists || has_mask_function(); }

  // A sparse call's workspace has room for the runs of tiles as short as this.
  [[nodiscard]] int fewest_sparse_rows() const {
    return (head_size + value_size) * bytes_of(dtype) <= 512 ? 64 : 16;
  }

  [[nodiscard]] bool changes_scores() const {
    return softcap || alibi || bias != BiasKind::none || boolean_mask || key_mask ||
           has_score_function();
  }

  // Whether kernels can correct dQ, as templates/scores/residue.cuh explains. Softcap and score
  // functions give each score a slope of its own, and the sum of the gradients is then unknown.
  [[nodiscard]] bool has_residue() const {
    return is_half(dtype) && !softcap && !has_score_function();
  }

  // Whether rows are too long for a tile of them to stay on a multiprocessor of every architecture.
  [[nodiscard]] bool is_wide() const {
    return std::max(head_size, value_size) > 256 ||
           (head_size + value_size) * bytes_of(dtype) > 1024;
  }

  // Whether one kernel has the registers for both.
  [[nodiscard]] bool fits_dk_and_dv() const { return !is_wide() && head_size + value_size <= 256; }

  // Without what that pass has no use for, so that more calls share its kernel.
  [[nodiscard]] Variant for_pass(Pass wanted) const;
};

// Such as attnjit_dq_bf16_d128_causal_dropout.
std::string entry_point_of(const Variant& variant);

// Hopper is named sm_90a, the target that has wgmma.
std::string name_of(Architecture architecture);
std::string_view name_of(DType dtype);
std::string_view name_of(MaskKind mask);

// These take the usual spellings in either case, and throw std::invalid_argument for others.
Architecture parse_architecture(std::string_view text);
DType parse_dtype(std::string_view text);
DType parse_quantised_dtype(std::string_view text);
DType parse_out_dtype(std::string_view text);

void to_json(nlohmann::json& json, const Variant& variant);

// Throws std::invalid_argument or nlohmann::json::exception.
void from_json(const nlohmann::json& json, Variant& variant);

}  // namespace attnjit::generator

template <>
struct fmt::formatter<attnjit::generator::Architecture> : fmt::formatter<std::string> {
  auto format(attnjit::generator::Architecture architecture, format_context& context) const {
    return formatter<std::string>::format(name_of(architecture), context);
  }
};
