// The gradient of the bias. A tile of it, and of the bias, stays in registers while a slice of the
// entries streams past. With several slices, each writes a part in f32, and a helper adds those up.
#pragma once

#include "bias_tiles.cuh"
#include "pair/blocks.cuh"
#include "pair/gradient_step.cuh"

namespace attnjit::kernel::pair {

// What the tile needs of one entry.
template <class Config>
struct Visit {
  struct OfQueries : Config {
    static constexpr bool kKeyRows = true;
    static constexpr int kBlockN = Config::kBlockM;
  };
  using Queries = Matrices<Config, Config::kBlockM, true>;
  using Keys = Matrices<Config, Config::kBlockN, true>;
  using Terms = portable::TermsTile<OfQueries>;
  using Addends = KeyAddends<Config::kBlockN>;
  static constexpr int kBytes = Queries::kBytes + Keys::kBytes + Terms::kBytes + Addends::kBytes;

  u32 address;

  DEVICE Queries queries() const { return {address}; }
  DEVICE Keys keys() const { return {address + Queries::kBytes}; }
  DEVICE Terms terms() const { return {keys().address + Keys::kBytes}; }
  DEVICE Addends addends() const { return {terms().address + Terms::kBytes}; }
};

template <class Config>
class BiasGradient {
  static constexpr int kStrips = Config::kStrips;
  static constexpr int kSteps = Config::kWarpColumns / kStepDepth;
  static constexpr int kRowGroups = Config::kBlockM / kWarpRows / kStrips;
  static_assert(BiasTile<Config>::kBytes + Config::kStages * Visit<Config>::kBytes ==
                    Config::kSharedBytes,
                "the generator sizes the launch from its own count");

  template <Element kElement>
  struct Result : Config {
    static constexpr auto kBiasType = kElement;
    static constexpr int kBlockN = kStepDepth;
  };

 public:
  DEVICE explicit BiasGradient(const BiasGradientArguments& args)
      : args_(args), pipeline_(args.pipeline), share_(pipeline_) {}

  DEVICE void run() {
    const BiasTile<Config> bias{{ptx::dynamic_shared_memory()}};
    bias.load(pipeline_, share_, share_.column);
    ptx::commit_copies();
    KeyAddendLoader<Config, Config::kBlockN> addends(pipeline_.call.changes.masked_score);
    auto visits = start_visits(bias.tile.address + bias.kBytes, addends);
    ptx::wait_for_copies<Config::kStages - 1>();
    __syncthreads();  // the bias has landed
    UNROLL for (int i = 0; i < kSteps * kStrips; ++i)
        bias.read(bias_[i / kStrips][i % kStrips], strip(i % kStrips), column(i / kStrips));

    const Place first = place_of(0, 0);
    const bool has_work =
        uses(first.sequence.queries, first.row) && uses(first.sequence.keys, first.column);
    NO_UNROLL for (int entry = 0; entry < share_.entries; ++entry) {
      addends.finish();
      const Visit<Config> visit{visits.take()};
      visits.refill();
      if (has_work) take(visit);
    }
    if (pipeline_.pair.slices.value > 1) {
      store<Element::f32>();
    } else {
      store<Config::kBiasType>();
    }
  }

 private:
  DEVICE int row_group() const { return u32(warp_) % kRowGroups; }
  DEVICE int strip(int s) const { return row_group() * kStrips + s; }
  DEVICE int column(int step) const {
    return u32(warp_) / kRowGroups * Config::kWarpColumns + step * kStepDepth;
  }

  // In the gradient, whose heads are counted through the slices.
  DEVICE Place place_of(int step, int s) const {
    return {whole_entry(pipeline_.call.sequences, share_.outer),
            share_.slice * int(pipeline_.pair.heads.value) + share_.head,
            share_.row + strip(s) * kWarpRows, share_.column + column(step)};
  }

  template <class Addends>
  DEVICE auto start_visits(u32 base, Addends& addends) const {
    const EntryRows q = share_.rows(pipeline_.resident_qk.view, false);
    const EntryRows grad_out = share_.rows(pipeline_.resident_vo.view, false);
    const EntryRows k = share_.rows(pipeline_.streamed_qk.view, true);
    const EntryRows v = share_.rows(pipeline_.streamed_vo.view, true);
    const EntryRows terms = share_.terms(pipeline_.terms);
    const EntryRows mask = share_.key_mask();
    return portable::stream_of<Config::kStages, Visit<Config>::kBytes>(
        base, [=, this, &addends, entry = 0](u32 address) mutable {
          if (entry >= share_.entries) return;
          const Sequence all = whole_entry(pipeline_.call.sequences, 0);
          const Visit<Config> visit{address};
          visit.queries().load(q.of_entry(entry), grad_out.of_entry(entry), all.queries,
                               share_.row);
          visit.keys().load(k.of_entry(entry), v.of_entry(entry), all.keys, share_.column);
          visit.terms().load(terms.of_entry(entry), {all, 0, 0, share_.row});
          addends.start(visit.addends(), mask.of_entry(entry), share_.column, all.keys.count);
          ++entry;
        });
  }

  DEVICE void take(const Visit<Config>& visit) {
    TermsOfRows terms[kStrips];
    bool has_offsets = false;
    UNROLL for (int s = 0; s < kStrips; ++s) {
      terms[s] = TermsOfRows(visit.terms().address + strip(s) * kWarpRows * sizeof(RowTerms));
      has_offsets |= terms[s].has_offsets();
    }
    if (has_offsets) {
      take_steps<true>(visit, terms);
    } else {
      take_steps<false>(visit, terms);
    }
  }

  template <bool kHasOffsets>
  DEVICE void take_steps(const Visit<Config>& visit, const TermsOfRows (&terms)[kStrips]) {
    const auto q = portable::own_rows<Config>(visit.queries().qk(), row_group());
    const auto grad_out = portable::own_rows<Config>(visit.queries().vo(), row_group());
    UNROLL for (int step = 0; step < kSteps; ++step) {
      Step scores[kStrips] = {};
      Step weight_gradients[kStrips] = {};
      portable::multiply<Config>(scores, q, visit.keys().qk().from_row(column(step)));
      portable::multiply<Config>(weight_gradients, grad_out,
                                 visit.keys().vo().from_row(column(step)));
      Step addends;
      visit.addends().read(addends, column(step));
      UNROLL for (int s = 0; s < kStrips; ++s) {
        sums_[step][s].add(differentiate_step<Config, kHasOffsets>(pipeline_.call, scores[s],
                                                                   weight_gradients[s], addends,
                                                                   bias_[step][s], terms[s])
                               .gradients);
      }
    }
  }

  template <Element kElement>
  DEVICE void store() {
    UNROLL for (int i = 0; i < kSteps * kStrips; ++i) {
      store_bias_gradient<Result<kElement>>(args_, place_of(i / kStrips, i % kStrips),
                                            sums_[i / kStrips][i % kStrips]);
    }
  }

  const BiasGradientArguments& args_;
  const Pipeline& pipeline_;
  Share<Config> share_;
  int warp_ = warp_index();
  Step bias_[kSteps][kStrips];
  Step sums_[kSteps][kStrips] = {};
};

template <class Config>
DEVICE void bias_gradient(const BiasGradientArguments& args) {
  BiasGradient<Config>(args).run();
}

}  // namespace attnjit::kernel::pair
