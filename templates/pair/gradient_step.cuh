// The backward's arithmetic for a warpgroup's resident rows, in two forms: in full, and on the
// short cut. Each is a `Work` for consumer.cuh.
#pragma once

#include "pair/consumer.cuh"
#include "scores/residue.cuh"
#include "scores/score_gradient.cuh"

namespace attnjit::kernel::pair {

// What both forms share: the products, and the sums that they add to.
template <class Config, bool kInRegisters>
class GradientProducts {
 public:
  using Scores = Accumulator<Config::kStepN>;
  static constexpr bool kHoldsTile = kInRegisters;

  Accumulator<Config::kHeadSize> qk_sums[Config::kWarpSlices] = {};
  Accumulator<Config::kValueSize> vo_sums[Config::kWarpSlices] = {};

  DEVICE GradientProducts(Consumer<Config>& consumer, const Resident<Config>& tile)
      : consumer_(consumer), qk_(tile.qk(), own()), vo_(tile.vo(), own()) {}

  DEVICE void multiply_scores(const Block<Config>& block, Step step) {
    qk_.multiply(products_.scores, block.qk(), step);
  }

  DEVICE void multiply_values(const Block<Config>& block, Step step) {
    vo_.multiply(products_.weight_gradients, block.vo(), step);
  }

  DEVICE void accumulate(const Block<Config>& block, Step step) {
    if constexpr (Config::kKeyRows)
      consumer_.accumulate(vo_sums[step.s], weights_, block.vo(), step);
    if constexpr (Config::kQkGradient) {
      consumer_.accumulate(qk_sums[step.s], gradients_, block.qk(), step);
    } else if (step.column + Config::kStepN == Config::kBlockN) {
      ptx::wgmma_fence();  // a block's last commit is empty, and ptxas would add this with a
                           // warning
    }
  }

  DEVICE void keep_alive() const {
    qk_.keep_alive();
    vo_.keep_alive();
  }

  DEVICE bool store(const GradientArguments& args, const WorkItem& item) {
    const Tile tile = item.tile(args.mainloop, own().slice(0));
    const auto store_sums = [&](const MatrixView& view, auto& sums, int size, float factor) {
      if (!view.data) return;
      SliceDestination<Config> to(args.mainloop.pair, view, item, own(), tile, size);
      UNROLL for (int s = 0; s < Config::kWarpSlices; ++s, to.advance()) {
        ptx::pin(sums[s].values);
        store_rows<Config>(sums[s], {{factor, factor}, {}}, to, consumer_.epilogue_buffer());
      }
    };
    store_sums(args.qk, qk_sums, Config::kHeadSize, args.mainloop.call.changes.scale);
    if (Config::kKeyRows) store_sums(args.vo, vo_sums, Config::kValueSize, 1);
    return true;
  }

 protected:
  DEVICE const WarpShare<Config>& own() const { return consumer_.own; }

  DEVICE void pack_results() {
    weights_.convert(results_.weights);
    gradients_.convert(results_.gradients);
    if (Config::kKeyRows) ptx::pin(weights_.steps);
    if (Config::kQkGradient) ptx::pin(gradients_.steps);
  }

  ScoreProducts<Config::kStepN> products_;
  BlockGradient<Config::kStepN> results_;
  Operand<Config::kType, Config::kStepN> weights_;
  Operand<Config::kType, Config::kStepN> gradients_;
  Consumer<Config>& consumer_;
  OwnRows<Config, typename Resident<Config>::Qk, kInRegisters> qk_;
  OwnRows<Config, typename Resident<Config>::Vo, kInRegisters> vo_;
};

// With the arithmetic of the other families.
template <class Config>
class FullGradient
    : public GradientProducts<Config, Config::kTileInRegisters && !Config::kShortCut> {
  using Base = GradientProducts<Config, Config::kTileInRegisters && !Config::kShortCut>;
  using Base::own;

 public:
  static constexpr bool kChained = false;    // ptxas would serialise it, for the branch on offsets
  static constexpr bool kHoldsTile = false;  // it reads the tile's extras in every step

  DEVICE FullGradient(const Call& call, Consumer<Config>& consumer, const Resident<Config>& tile)
      : Base(consumer, tile), call_(call), tile_(tile) {}

  DEVICE void read(const Block<Config>& block, Step step) {
    read(block, step, block.bias(), step.column);
  }

  template <class Bias>
  DEVICE void read(const Block<Config>& block, Step step, Bias bias, int bias_column) {
    if (step.s == 0) bias_ = bias.read(this->consumer_.bias_lane, bias_column);
    block_ = block;
  }

  DEVICE void finish_scores(Step /*step*/) {}
  DEVICE void exponentiate(Step /*step*/) {}

  DEVICE void start_residues(const MainloopArguments& mainloop, const WorkItem& item) {
    UNROLL for (int s = 0; s < Config::kWarpSlices; ++s) {
      if (own().slice(s) < item.slices) residues_[s] = {mainloop, own_queries(mainloop, item, s)};
    }
  }

  DEVICE void beside_products(Step step) {
    if (residues_[step.s].matters()) residues_[step.s].add(this->gradients_);
  }

  DEVICE void remove_residues(const MainloopArguments& mainloop, const WorkItem& item,
                              bool is_last_chunk) {
    UNROLL for (int s = 0; s < Config::kWarpSlices; ++s) {
      if (!residues_[s].matters()) continue;
      auto& sums = this->qk_sums[s];
      ptx::pin(sums.values);
      sums = residues_[s].removed_from(sums, mainloop, own_queries(mainloop, item, s), 0,
                                       is_last_chunk);
    }
  }

  DEVICE bool store(const GradientArguments& args, const WorkItem& item) {
    remove_residues(args.mainloop, item, true);
    return Base::store(args, item);
  }

  DEVICE void make_factors(Step step) {
    ptx::pin(this->products_.scores.values);
    ptx::pin(this->products_.weight_gradients.values);
    const int slice = own().slice(step.s);
    const auto differentiate_with = [&](const auto& addends, const auto& terms) {
      auto recomputed = this->products_;
      add_mask_and_bias<Config>(call_, recomputed.scores, addends, bias_.unpacked());
      if (terms.has_offsets()) subtract_offsets(terms, recomputed.scores);
      this->results_ = differentiate_scores<Config>(call_, {}, terms, {}, recomputed, {});
      this->pack_results();
    };
    if constexpr (Config::kKeyRows) {
      differentiate_with(tile_.extras().of_rows(slice, own().row()),
                         TermsOfColumns<Config::kStepN>(block_.extras().at(slice, step.column)));
    } else {
      differentiate_with(block_.extras().of_columns(slice, step.column),
                         TermsOfRows(tile_.extras().at(slice, own().row())));
    }
  }

 private:
  DEVICE Place own_queries(const MainloopArguments& mainloop, WorkItem item, int s) const {
    // Hoisted out of the loop over slices, what follows from these would spill.
    ptx::pin(item.head);
    ptx::pin(item.outer);
    ptx::pin(item.row);
    const Tile tile = item.tile(mainloop, own().slice(s));
    return {tile.sequence, tile.head, tile.row + own().row(), 0};
  }

  const Call& call_;
  Resident<Config> tile_;
  Block<Config> block_;
  PackedBias<Config> bias_;
  Residue<Config, false> residues_[Config::kWarpSlices];
};

// The short cut: the tensor cores fold the key mask and the row terms into the products.
template <class Config>
class FoldedGradient : public GradientProducts<Config, Config::kTileInRegisters> {
  using Base = GradientProducts<Config, Config::kTileInRegisters>;
  using Scores = typename Base::Scores;
  using Base::own;

 public:
  static constexpr bool kChained = Config::kChained;

  DEVICE FoldedGradient(const Call& call, Consumer<Config>& consumer, const Resident<Config>& tile,
                        bool is_flat)
      : Base(consumer, tile), exponent_(call, is_flat) {
    UNROLL for (int s = 0; s < Config::kWarpSlices; ++s) {
      tile.extras()
          .factors()
          .template part<Config::kBlockM>(own().slice(s), 0)
          .read(rows_[s], own().row(), 0);
    }
  }

  DEVICE void read(const Block<Config>& block, Step step) {
    read(block, step, block.bias(), step.column);
  }

  template <class Bias>
  DEVICE void read(const Block<Config>& /*block*/, Step step, Bias bias, int bias_column) {
    if (step.s == 0) packed_bias_ = bias.read(this->consumer_.bias_lane, bias_column);
  }

  DEVICE void multiply_scores(const Block<Config>& block, Step step) {
    Base::multiply_scores(block, step);
    this->consumer_.add_factors(this->products_.scores, rows_[step.s], block, step);
  }

  DEVICE void multiply_values(const Block<Config>& block, Step step) {
    Base::multiply_values(block, step);
    Scores& products = this->products_.weight_gradients;
    if constexpr (Config::kKeyRows) {
      this->consumer_.add_factors(products, delta_rows_.pairs, block, step);
    } else {
      const auto delta_rows =
          this->consumer_.storage.delta_rows().template part<Config::kStepN>(0, 0);
      ptx::wgmma<false>(products.values, rows_[step.s], delta_rows.column_step(0), true);
    }
  }

  DEVICE void finish_scores(Step step) {
    if (step.s == 0) bias_ = exponent_.of_bias(packed_bias_);
    this->results_.weights = exponents_of(this->products_.scores, exponent_.per_product(), bias_);
  }

  DEVICE void exponentiate(Step /*step*/) {
    UNROLL for (float& weight : this->results_.weights.values) weight = ptx::exp2(weight);
    ptx::pin(this->results_.weights.values);
  }

  DEVICE void make_factors(Step /*step*/) {
    auto& [weights, gradients] = this->results_;
    Scores& excess = this->products_.weight_gradients;
    ptx::pin(excess.values);
    ptx::pin(weights.values);
    UNROLL for (int i = 0; i < excess.kValues; ++i) {
      gradients.values[i] = weights.values[i] * excess.values[i];
    }
    this->pack_results();
  }

  DEVICE void remove_residues(const MainloopArguments& /*mainloop*/, const WorkItem& /*item*/,
                              bool /*is_last_chunk*/) {}

  DEVICE void keep_alive() const {
    Base::keep_alive();
    UNROLL for (const auto& pairs : rows_) ptx::keep_alive(pairs);
    if (Config::kKeyRows) ptx::keep_alive(delta_rows_.pairs);
  }

 private:
  ExponentTerms<Config> exponent_;
  u32 rows_[Config::kWarpSlices][4];
  EqualRows delta_rows_{0, kLowOne};
  PackedBias<Config> packed_bias_;
  Scores bias_;
};

// A tile of queries has its terms from the start, so it needs no redoing. Calls
// action(work), with the work that suits it.
template <class Config, class Action>
DEVICE void with_suitable_work(const MainloopArguments& mainloop, const WorkItem& item,
                               Consumer<Config>& consumer, Action action) {
  const Resident<Config> tile = consumer.wait_for_tile();
  if constexpr (Config::kShortCut) {
    const u32 kind = ptx::load_shared(consumer.storage.kind_flag(tile));
    if (__any_sync(kAllLanes, kind != u32(RowKind::other)))
      return action(
          FoldedGradient<Config>(mainloop.call, consumer, tile, kind == u32(RowKind::flat)));
  }
  FullGradient<Config> work(mainloop.call, consumer, tile);
  work.start_residues(mainloop, item);
  action(work);
}

}  // namespace attnjit::kernel::pair
