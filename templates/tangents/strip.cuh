// All that a warp does between a block's products, and after the last, for its 16 resident rows.
#pragma once

#include "tangents/jvp_strip.cuh"

namespace attnjit::kernel {

template <class Config>
class DoubleBackwardStrip {
  static constexpr int kColumns = Config::kBlockN;
  static constexpr bool kSumsRows = !Config::kQkGradient && !Config::kVoGradient;

 public:
  DEVICE DoubleBackwardStrip(const TangentArguments& args, const Place& warp) : args_(args) {
    if constexpr (!Config::kKeyRows) {
      terms_ = {args.side.mainloop.terms, warp};
      term_tangents_ = {args.tangents.terms, warp};
      residue_ = {args.tangents, warp};
      residue_tangent_ = {args.side.mainloop, warp};
    }
  }

  template <class AnyMask, class Block>
  DEVICE void differentiate(const Place& warp, const AnyMask& mask, bool starts_head,
                            const Block& block, const TangentProducts<kColumns>& products,
                            TangentFactors<Config>& factors) {
    using Columns = TermsOfColumns<kColumns>;
    const Call& call = args_.side.mainloop.call;
    if (starts_head) dropout_ = dropout_stream<Config>(call, warp);
    const auto terms = terms_for<Config>(terms_, Columns(block.terms()));
    const BlockTangents<kColumns> result = differentiate_twice<Config>(
        call, warp, terms, terms_for<Config>(term_tangents_, Columns(block.term_tangents())),
        dropout_, {call, args_.tangents.bias, warp, mask, terms, terms.has_offsets(), products},
        products);
    if constexpr (Config::kVoGradient) factors.weight_tangents.convert(result.weight_tangents);
    if constexpr (Config::kQkGradient) {
      factors.gradients.convert(result.gradients);
      factors.gradient_tangents.convert(result.gradient_tangents);
      if (residue_.matters()) residue_.add(factors.gradients);
      if (residue_tangent_.matters()) residue_tangent_.add(factors.gradient_tangents);
    }
    if constexpr (kSumsRows) result.gradient_tangents.add_rows_to(row_sums_);
  }

  DEVICE void store(const Tile& tile, int warp_row, const TangentSums<Config>& sums,
                    EpilogueBuffer buffer) const {
    const GradientOutput<Config> output(args_.side, tile, warp_row, buffer);
    if constexpr (Config::kQkGradient)
      output.store_qk(corrected(sums.qk, {tile.sequence, tile.head, warp_row, 0}));
    if constexpr (Config::kVoGradient) output.store_vo(sums.vo);
    if constexpr (kSumsRows) output.store_sums(row_sums_);
  }

 private:
  using Sums = Accumulator<Config::kHeadSize>;

  // dQ' = dS' K + dS K', and a row of dS' has a known sum as one of dS has. So each product takes
  // the correction of dQ, for the common part of its own right factor.
  DEVICE Sums corrected(Sums sums, const Place& warp) const {
    if (residue_.matters()) sums = residue_.removed_from(sums, args_.tangents, warp, 0);
    if (residue_tangent_.matters())
      sums = residue_tangent_.removed_from(sums, args_.side.mainloop, warp, 0);
    return sums;
  }

  const TangentArguments& args_;
  TermsOfRows terms_;
  TermsOfRows term_tangents_;
  DropoutStream dropout_;
  Residue<Config, false> residue_;          // of dS
  Residue<Config, false> residue_tangent_;  // of dS'
  float row_sums_[kThreadRows] = {};        // for a bias that all queries share
};

template <class Config>
DEVICE auto tangent_strip(const TangentArguments& args, const Place& warp) {
  if constexpr (kIsJvp<Config>) {
    return JvpStrip<Config>(args, warp);
  } else {
    return DoubleBackwardStrip<Config>(args, warp);
  }
}

}  // namespace attnjit::kernel
