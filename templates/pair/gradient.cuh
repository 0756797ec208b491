// The gradients of the resident side: dQ of a tile of queries, or dK and dV of a tile of keys.
#pragma once

#include "pair/blocks.cuh"
#include "pair/gradient_step.cuh"
#include "portable/gradient_step.cuh"

namespace attnjit::kernel::pair {

template <class Config>
class Gradient {
  static constexpr bool kKeyRows = Config::kKeyRows;
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kEntries = Config::kWarpEntries;

 public:
  DEVICE explicit Gradient(const GradientArguments& args)
      : args_(args),
        call_(args.pipeline.call),
        share_(args.pipeline),
        blocks_(args.pipeline, share_) {}

  DEVICE void run() {
    const bool has_work = own_.has_work(share_);
    read_rows();
    blocks_.walk(call_.changes.masked_score, [&](auto for_each_block) {
      const auto qk = own_rows(own_, [&](int entry) { return blocks_.resident(entry).qk(); });
      const auto vo = own_rows(own_, [&](int entry) { return blocks_.resident(entry).vo(); });
      const bool rows_have_offsets = !kKeyRows && has_offsets({});
      for_each_block([&](const Stage<Config>& stage) {
        if (!has_work) return;
        if (kKeyRows ? has_offsets(stage) : rows_have_offsets) {
          NO_UNROLL for (int column = 0; column < Config::kBlockN; column += kStepDepth)
              take_step<true>(stage, column, qk.entries, vo.entries);
        } else {
          UNROLL for (int column = 0; column < Config::kBlockN; column += kStepDepth)
              take_step<false>(stage, column, qk.entries, vo.entries);
        }
      });
    });
    UNROLL for (int e = 0; e < kEntries; ++e) {
      if (!has_work || own_.entry(e) >= share_.entries) break;
      sums_[e].store(args_, share_.tile(own_.entry(e)), own_.strip(0), blocks_.patch(own_.warp));
    }
  }

 private:
  // The terms of the warp's queries, or the addends of its keys.
  DEVICE void read_rows() {
    UNROLL for (int e = 0; e < kEntries; ++e) {
      const int entry = share_.nearest(own_.entry(e));
      UNROLL for (int s = 0; s < kStrips; ++s) {
        const Place strip = share_.place(entry).for_warp(own_.strip(s));
        if constexpr (kKeyRows) {
          const int keys = strip.sequence.keys.count;
          UNROLL for (int r = 0; r < kThreadRows; ++r) {
            const int key = strip.row + row_in_warp(r);
            const u32 is_shown =
                read_key_mask<Config>(share_.key_mask().of_entry(entry), key, keys);
            const float addend = key_addend(key < keys, is_shown, call_.changes.masked_score);
            UNROLL for (int j = 0; j < Step::kOwnColumns; ++j) row_addends_[e][s].at(r, j) = addend;
          }
        } else {
          row_terms_[e][s] = {args_.pipeline.terms, strip};
        }
      }
    }
  }

  DEVICE bool has_offsets(const Stage<Config>& stage) const {
    bool any = false;
    UNROLL for (int e = 0; e < kEntries; ++e) {
      if constexpr (kKeyRows) {
        any |= TermsOfColumns<Config::kBlockN>(stage.terms(own_.entry(e)).address).has_offsets();
      } else {
        UNROLL for (int s = 0; s < kStrips; ++s) any |= row_terms_[e][s].has_offsets();
      }
    }
    return any;
  }

  template <bool kHasOffsets, class Qk, class Vo>
  DEVICE void take_step(const Stage<Config>& stage, int column, const Qk& own_qk,
                        const Vo& own_vo) {
    Step bias[kStrips];
    UNROLL for (int s = 0; s < kStrips; ++s) stage.bias().read(bias[s], own_.strip(s), column);
    UNROLL for (int e = 0; e < kEntries; ++e) {
      const auto qk = stage.block(own_.entry(e)).qk().from_row(column);
      const auto vo = stage.block(own_.entry(e)).vo().from_row(column);
      Step scores[kStrips] = {};
      Step weight_gradients[kStrips] = {};
      portable::multiply<Config>(scores, own_qk[e], qk);
      portable::multiply<Config>(weight_gradients, own_vo[e], vo);

      Operand<Config::kType, kStepDepth> weights[kStrips];
      Operand<Config::kType, kStepDepth> gradients[kStrips];
      const auto take_strip = [&](int s, const Step& addends, const auto& terms) {
        const auto step = differentiate_step<Config, kHasOffsets>(
            call_, scores[s], weight_gradients[s], addends, bias[s], terms);
        weights[s].take(step.weights);
        gradients[s].take(step.gradients);
      };
      if constexpr (kKeyRows) {
        const TermsOfStep terms(stage.terms(own_.entry(e)).address + column * sizeof(RowTerms));
        UNROLL for (int s = 0; s < kStrips; ++s) take_strip(s, row_addends_[e][s], terms);
        portable::accumulate<Config>(sums_[e].vo, weights, vo);
      } else {
        Step addends;
        stage.addends(own_.entry(e)).read(addends, column);
        UNROLL for (int s = 0; s < kStrips; ++s) take_strip(s, addends, row_terms_[e][s]);
      }
      portable::accumulate<Config>(sums_[e].qk, gradients, qk);
    }
  }

  const GradientArguments& args_;
  const Call& call_;
  Share<Config> share_;
  WarpShare<Config> own_;
  Blocks<Config> blocks_;
  TermsOfRows row_terms_[kEntries][kStrips];
  Step row_addends_[kEntries][kStrips];
  portable::GradientSums<Config> sums_[kEntries];
};

template <class Config>
DEVICE void gradient(const GradientArguments& args) {
  Gradient<Config>(args).run();
}

}  // namespace attnjit::kernel::pair
