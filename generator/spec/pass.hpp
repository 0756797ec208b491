// What a kernel computes. A call runs one pass or several.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include "generator/spec/enum_set.hpp"

namespace attnjit::generator {

enum class Pass {
  // The main passes. Each family has its own kernels for these, and each has a schedule.
  forward,
  dq,
  dkv,
  dk,  // dk and dv take the place of dkv where no kernel has room for the two gradients
  dv,
  dqkv,  // in place of all those, where the keys fit one tile
  dkvq,  // for long sequences: dK, dV and dQ of the heads that need no correction
  dbias,
  dqbias,    // in place of dq and dbias, where many batch entries share the bias
  dqkvbias,  // in place of that and dkv, where the keys are short too
  dkeybias,  // for a bias that all queries share
  dtensor,   // for a tensor that the score function reads
  jvp,
  // The double backward's: each gives the tangent of what its namesake above does.
  d2q,
  d2kv,
  d2k,
  d2v,
  d2bias,
  d2keybias,
  // The helpers: small kernels that belong to no family.
  row_terms,
  tangent_terms,
  restore_statistics,
  common_keys,
  write_slabs,
  clear_tickets,
  list_tiles,
  link_blocks,
  list_runs,
  find_runs,
  summarise_mask,
  build_blocks,
  evaluate,
  round_sums,
  sum,
  add_groups,
  add_splits,
  merge,
  merge_splits,
  plan_serving,
  append_kv,
  dropout_mask,
  advance_dropout,
};

using PassSet = EnumSet<Pass>;

enum class PassTrait {
  helper,
  backward,        // only a derivative runs it: the backward, the JVP or the double backward
  tangents,        // it reads tangents
  key_rows,        // its resident tiles are of keys, and its streamed blocks of queries
  score_gradient,  // it computes dS
  sums_out,
  sums_dq,
  sums_dk,
  sums_dv,
};

struct PassRow {
  Pass pass;
  std::string_view name;  // stored files hold these
  EnumSet<PassTrait> traits;
  // Of a main pass: the usual name of its function and its file, in a family's templates.
  std::string_view main_loop{};
  std::string_view arguments{};  // the struct that this function takes
};

// In the order of the enum.
inline constexpr auto kPasses = [] {
  using enum Pass;
  using enum PassTrait;
  using Row = PassRow;
  constexpr EnumSet<PassTrait> kOfQueries{backward, score_gradient};
  constexpr EnumSet<PassTrait> kOfKeys{backward, score_gradient, key_rows};
  const auto with = [](EnumSet<PassTrait> side, auto... sums) {
    return side | EnumSet<PassTrait>{sums...};
  };
  const auto of_tangents = [](Pass pass, std::string_view name, EnumSet<PassTrait> traits) {
    return Row{pass, name, traits | EnumSet<PassTrait>{backward, tangents}, "tangents",
               "TangentArguments"};
  };
  return std::array{
      Row{forward, "forward", {sums_out}, "forward", "ForwardArguments"},
      Row{dq, "dq", with(kOfQueries, sums_dq), "gradient", "GradientArguments"},
      Row{dkv, "dkv", with(kOfKeys, sums_dk, sums_dv), "gradient", "GradientArguments"},
      Row{dk, "dk", with(kOfKeys, sums_dk), "gradient", "GradientArguments"},
      Row{dv, "dv", {backward, key_rows, sums_dv}, "gradient", "GradientArguments"},
      Row{dqkv, "dqkv", with(kOfKeys, sums_dq, sums_dk, sums_dv), "fused_gradient",
          "FusedGradientArguments"},
      Row{dkvq, "dkvq", with(kOfKeys, sums_dk, sums_dv), "ordered_gradient",
          "OrderedGradientArguments"},
      Row{dbias, "dbias", kOfQueries, "bias_gradient", "BiasGradientArguments"},
      Row{dqbias, "dqbias", with(kOfQueries, sums_dq), "bias_gradient",
          "PairBiasGradientArguments"},
      Row{dqkvbias, "dqkvbias", with(kOfKeys, sums_dq, sums_dk, sums_dv), "fused_gradient",
          "PairFusedGradientArguments"},
      Row{dkeybias, "dkeybias", kOfKeys, "gradient", "GradientArguments"},
      Row{dtensor, "dtensor", kOfQueries, "tensor_gradient", "TensorGradientArguments"},
      of_tangents(jvp, "jvp", {sums_out}),
      of_tangents(d2q, "d2q", with(kOfQueries, sums_dq)),
      of_tangents(d2kv, "d2kv", with(kOfKeys, sums_dk, sums_dv)),
      of_tangents(d2k, "d2k", with(kOfKeys, sums_dk)),
      of_tangents(d2v, "d2v", {key_rows, sums_dv}),
      Row{d2bias, "d2bias", with(kOfQueries, tangents), "bias_tangents", "TangentBiasArguments"},
      of_tangents(d2keybias, "d2keybias", kOfKeys),
      Row{row_terms, "row_terms", {helper, backward}},
      Row{tangent_terms, "tangent_terms", {helper, backward, tangents}},
      Row{restore_statistics, "restore_statistics", {helper, backward}},
      Row{common_keys, "common_keys", {helper}},
      Row{write_slabs, "write_slabs", {helper}},
      Row{clear_tickets, "clear_tickets", {helper}},
      Row{list_tiles, "list_tiles", {helper}},
      Row{link_blocks, "link_blocks", {helper, backward}},
      Row{list_runs, "list_runs", {helper}},
      Row{find_runs, "find_runs", {helper}},
      Row{summarise_mask, "summarise_mask", {helper}},
      Row{build_blocks, "build_blocks", {helper}},
      Row{evaluate, "evaluate", {helper}},
      Row{round_sums, "round_sums", {helper, backward}},
      Row{sum, "sum", {helper, backward}},
      Row{add_groups, "add_groups", {helper}},
      Row{add_splits, "add_splits", {helper}},
      Row{merge, "merge", {helper}},
      Row{merge_splits, "merge_splits", {helper}},
      Row{plan_serving, "plan_serving", {helper}},
      Row{append_kv, "append_kv", {helper}},
      Row{dropout_mask, "dropout_mask", {helper}},
      Row{advance_dropout, "advance_dropout", {helper}},
  };
}();

constexpr const PassRow& row_of(Pass pass) { return kPasses.at(static_cast<std::size_t>(pass)); }

static_assert(kPasses.size() <= PassSet::kCapacity);
static_assert(std::all_of(kPasses.begin(), kPasses.end(),
                          [](const PassRow& row) { return &row_of(row.pass) == &row; }));

constexpr std::string_view name_of(Pass pass) { return row_of(pass).name; }

// Throws std::invalid_argument, listing the names.
Pass parse_pass(std::string_view name);

template <class... Traits>
constexpr bool has_any(Pass pass, Traits... traits) {
  return row_of(pass).traits.has_any({traits...});
}

constexpr bool is_helper(Pass pass) { return has_any(pass, PassTrait::helper); }
constexpr bool is_backward(Pass pass) { return has_any(pass, PassTrait::backward); }
constexpr bool is_gradient(Pass pass) { return is_backward(pass) && !is_helper(pass); }
constexpr bool reads_tangents(Pass pass) { return has_any(pass, PassTrait::tangents); }
constexpr bool has_key_rows(Pass pass) { return has_any(pass, PassTrait::key_rows); }
constexpr bool needs_score_gradient(Pass pass) { return has_any(pass, PassTrait::score_gradient); }
constexpr bool writes_dq(Pass pass) { return has_any(pass, PassTrait::sums_dq); }
constexpr bool writes_dq_or_dk(Pass pass) {
  return has_any(pass, PassTrait::sums_dq, PassTrait::sums_dk);
}
constexpr bool writes_dv(Pass pass) { return has_any(pass, PassTrait::sums_dv); }
constexpr bool has_gradient_products(Pass pass) { return writes_dq_or_dk(pass) || writes_dv(pass); }

// Whether the pass holds all keys at once, and works out the row terms itself.
constexpr bool is_fused(Pass pass) { return pass == Pass::dqkv || pass == Pass::dqkvbias; }

// Whether the pass adds up the scores' gradients themselves, with no product after them.
constexpr bool sums_score_gradients(Pass pass) {
  return needs_score_gradient(pass) && !has_gradient_products(pass);
}

// Whether its tiles are a bias's, which both sides stream past.
constexpr bool has_bias_tiles(Pass pass) { return pass == Pass::dbias || pass == Pass::d2bias; }

// Whether the pass sums a matrix as wide as the values: the output, or dV.
constexpr bool sums_values(Pass pass) {
  return has_any(pass, PassTrait::sums_out, PassTrait::sums_dv);
}

// Passes in the order in which they were added, each once. It never allocates.
class Passes {
 public:
  void add(Pass pass) {
    if (!added_.has(pass)) passes_.at(count_++) = pass;
    added_.set(pass);
  }

  void add_if(bool wanted, Pass pass) {
    if (wanted) add(pass);
  }

  [[nodiscard]] const Pass* begin() const { return passes_.data(); }
  [[nodiscard]] const Pass* end() const { return passes_.data() + count_; }

 private:
  std::array<Pass, kPasses.size()> passes_{};
  std::size_t count_ = 0;
  PassSet added_;
};

}  // namespace attnjit::generator
