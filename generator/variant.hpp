// The part of an attention call that is baked into a kernel's text.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "attnjit/dtype.hpp"

namespace attnjit::generator {

// A compute capability: 90 is 9.0.
struct Architecture {
  int capability = 0;

  bool operator==(const Architecture&) const = default;
};

inline constexpr Architecture kHopper{90};

// Which sides of the band are bounded. Reach and alignment are launch arguments.
enum class MaskKind { none, causal };

struct Variant {
  Architecture architecture;
  DType dtype = DType::bf16;
  std::int64_t head_size = 0;
  std::int64_t value_size = 0;
  MaskKind mask = MaskKind::none;

  bool operator==(const Variant&) const = default;
};

// Hopper is named sm_90a, the target that has wgmma.
std::string name_of(Architecture architecture);
std::string_view name_of(DType dtype);
std::string_view name_of(MaskKind mask);

constexpr int bytes_of(DType dtype) { return dtype == DType::f32 ? 4 : 2; }

std::string lower_case(std::string_view text);

// These take the usual spellings in either case, and throw std::invalid_argument for others.
Architecture parse_architecture(std::string_view text);
DType parse_dtype(std::string_view text);

void to_json(nlohmann::json& json, const Variant& variant);

}  // namespace attnjit::generator
