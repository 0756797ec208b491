// What a kernel computes. A call runs one pass or several.
#pragma once

#include <string_view>

namespace attnjit::generator {

enum class Pass {
  // Each family has its own kernels for these, and each has a schedule.
  forward,
  dq,
  dkv,
  dk,  // dk and dv take the place of dkv where the two gradients do not fit the registers together
  dv,
  dqkv,  // in place of all those, where the keys fit one tile
  dbias,
  dqbias,    // in place of dq and dbias, in the pair family
  dkeybias,  // for a bias that all queries share
  dtensor,   // for a tensor that the score function reads; only the portable family has it
  // All families share these helpers.
  row_terms,
  restore_statistics,
  common_keys,
  list_tiles,
  link_blocks,
  list_runs,
  find_runs,
  build_blocks,
  evaluate,
  round_sums,
  sum,
  add_groups,
  merge,
  merge_splits,
  dropout_mask,
  advance_dropout,
};

std::string_view name_of(Pass pass);

// Throws std::invalid_argument, listing the names.
Pass parse_pass(std::string_view name);

constexpr bool is_helper(Pass pass) { return pass >= Pass::row_terms; }

constexpr bool is_gradient(Pass pass) { return pass != Pass::forward && !is_helper(pass); }

// Whether its resident tiles are of keys, and its streamed blocks of queries.
constexpr bool has_key_rows(Pass pass) {
  return pass == Pass::dkv || pass == Pass::dk || pass == Pass::dv || pass == Pass::dqkv ||
         pass == Pass::dkeybias;
}

constexpr bool needs_score_gradient(Pass pass) { return pass != Pass::forward && pass != Pass::dv; }
constexpr bool writes_dq_or_dk(Pass pass) {
  return pass == Pass::dq || pass == Pass::dkv || pass == Pass::dk || pass == Pass::dqkv ||
         pass == Pass::dqbias;
}
constexpr bool writes_dv(Pass pass) {
  return pass == Pass::dkv || pass == Pass::dv || pass == Pass::dqkv;
}
constexpr bool has_gradient_products(Pass pass) { return writes_dq_or_dk(pass) || writes_dv(pass); }

// Whether the pass adds up the scores' gradients themselves, with no product after them.
constexpr bool sums_score_gradients(Pass pass) {
  return is_gradient(pass) && !has_gradient_products(pass);
}

// Whether the pass sums a matrix as wide as the values: the output, or dV.
constexpr bool sums_values(Pass pass) { return pass == Pass::forward || writes_dv(pass); }

}  // namespace attnjit::generator
