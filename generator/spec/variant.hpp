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
#include "generator/spec/features.hpp"
#include "generator/spec/function_code.hpp"
#include "generator/spec/pass.hpp"
#include "generator/spec/stage.hpp"

namespace attnjit::generator {

// A compute capability: 90 is 9.0.
struct Architecture {
  int capability = 0;

  bool operator==(const Architecture&) const = default;
};

inline constexpr Architecture kHopper{90};

// Which sides of the band are bounded. Reach and alignment are launch arguments.
enum class BandKind { none, causal, window };

// How a matrix lies in memory, from the best case to the worst. In the first two, rows move as
// whole 16-byte vectors. With even heads, groups and heads can be counted through as one axis.
enum class Layout { even_heads, uneven_heads, unaligned };

inline constexpr std::int64_t kLargestSize = 65536;  // of a head or a value

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
constexpr bool is_float(DType dtype) { return is_half(dtype) || dtype == DType::f32; }
constexpr bool is_quantised(DType dtype) {
  return dtype == DType::e4m3 || dtype == DType::e5m2 || dtype == DType::i8;
}

// Those that a KV cache of this type gives a call.
constexpr Features features_of_keys(DType dtype) {
  Features features;
  features.set(Feature::e4m3, dtype == DType::e4m3);
  features.set(Feature::e5m2, dtype == DType::e5m2);
  features.set(Feature::i8, dtype == DType::i8);
  return features;
}

constexpr int bytes_of(DType dtype) {
  if (is_half(dtype)) return 2;
  return dtype == DType::boolean || is_quantised(dtype) ? 1 : dtype == DType::i64 ? 8 : 4;
}

constexpr std::int64_t round_up(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step * step;
}

// Whether kernels can correct dQ, as templates/scores/residue.cuh explains. Where each score has a
// derivative of its own, the sum of the gradients is unknown.
constexpr bool has_residue(DType dtype, Features features) {
  return is_half(dtype) && !features.has_any(kScoreBends);
}

// A sparse call's workspace has room for the block ranges of tiles as short as this.
constexpr int fewest_sparse_rows(DType dtype, std::int64_t head_size, std::int64_t value_size) {
  return (head_size + value_size) * bytes_of(dtype) <= 512 ? 64 : 16;
}

struct Variant {
  Architecture architecture;
  DType dtype = DType::bf16;
  std::int64_t head_size = 0;
  std::int64_t value_size = 0;
  BandKind band = BandKind::none;
  Pass pass = Pass::forward;
  Features features{};  // without kImplied
  int short_keys = 0;   // as short_key_bucket gives
  SharedCode functions{};

  bool operator==(const Variant&) const = default;

  [[nodiscard]] Features all_features() const {
    Features all = features;
    all.set(Feature::band, band != BandKind::none);
    all.set(Feature::mask_function, has_mask_function());
    all.set(Feature::score_function, has_score_function());
    return all;
  }

  [[nodiscard]] constexpr bool has(Feature feature) const { return features.has(feature); }
  [[nodiscard]] bool has_mask_function() const { return functions && !functions->mask.empty(); }
  [[nodiscard]] bool has_score_function() const { return functions && !functions->score.empty(); }

  [[nodiscard]] constexpr bool has_bias() const { return features.has_any(kBiases); }
  [[nodiscard]] DType bias_dtype() const { return has(Feature::f32_bias) ? DType::f32 : dtype; }
  void set_bias(Feature kind) { features = (features - kBiases) | Features{kind}; }

  [[nodiscard]] bool has_quantised_keys() const { return features.has_any(kQuantised); }
  [[nodiscard]] DType key_dtype() const {
    if (has(Feature::e5m2)) return DType::e5m2;
    return has(Feature::e4m3) ? DType::e4m3 : has(Feature::i8) ? DType::i8 : dtype;
  }

  // Of a pass's own variant, since for_pass decides whether the option holds.
  [[nodiscard]] bool has_eight_bit_products() const {
    return features.has_any({Feature::eight_bit, Feature::e4m3_inputs});
  }
  [[nodiscard]] bool has_int8_scores() const {
    return features.has_any({Feature::eight_bit, Feature::block_scales});
  }

  // The worst of the matrices'.
  [[nodiscard]] Layout layout() const {
    if (has(Feature::unaligned)) return Layout::unaligned;
    return has(Feature::uneven_heads) ? Layout::uneven_heads : Layout::even_heads;
  }
  [[nodiscard]] bool is_aligned() const { return !has(Feature::unaligned); }

  void set_layout(Layout worst) {
    features.set(Feature::uneven_heads, worst == Layout::uneven_heads);
    features.set(Feature::unaligned, worst == Layout::unaligned);
  }

  // Whether tiles meet only the blocks that a table of ranges gives them.
  [[nodiscard]] bool is_sparse() const { return has(Feature::block_lists) || has_mask_function(); }

  [[nodiscard]] int fewest_sparse_rows() const {
    return generator::fewest_sparse_rows(dtype, head_size, value_size);
  }

  [[nodiscard]] bool changes_scores() const { return all_features().has_any(kScoreArithmetic); }
  [[nodiscard]] bool bends_scores() const { return all_features().has_any(kScoreBends); }
  [[nodiscard]] bool has_residue() const { return generator::has_residue(dtype, all_features()); }

  // Whether rows are too long for a tile of them to stay on a multiprocessor of every architecture.
  [[nodiscard]] bool is_wide() const {
    return std::max(head_size, value_size) > 256 ||
           (head_size + value_size) * bytes_of(dtype) > 1024;
  }

  // Whether one warp has the registers for both.
  [[nodiscard]] bool fits_dk_and_dv() const { return !is_wide() && head_size + value_size <= 256; }

  // Whether the pass reads a mask tensor through its summary. It does not in the shape classes that
  // have families of their own.
  [[nodiscard]] bool is_summarised() const;

  // Whether the pass has a loop over blocks that a family can split, where tiles are few.
  [[nodiscard]] bool may_split() const;

  // Without what that pass has no use for, so that more calls share its kernel.
  [[nodiscard]] Variant for_pass(Pass wanted) const;
};

// Of the kernel that writes rows of one type to a cache of that type, or to a quantised one.
inline Variant append_variant(Architecture architecture, DType rows, DType cache) {
  return {.architecture = architecture,
          .dtype = rows,
          .pass = Pass::append_kv,
          .features = features_of_keys(cache)};
}

// Such as attnjit_dq_bf16_d128_causal_dropout.
std::string entry_point_of(const Variant& variant);

// Hopper is named sm_90a, the target that has wgmma.
std::string name_of(Architecture architecture);
std::string_view name_of(DType dtype);
std::string_view name_of(BandKind band);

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
