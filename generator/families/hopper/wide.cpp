#include "generator/families/hopper/wide.hpp"

#include <algorithm>

#include "generator/spec/occupancy.hpp"
#include "templates/hopper/wide_layout.h"

namespace attnjit::generator::hopper {
namespace {

using kernel::hopper::WideSizes;

// A thread needs so many of its registers for other values than matrices, or ptxas serialises the
// products.
constexpr int kScalarRegisters = 32;

int most_matrix_registers(bool favours_producer = false) {
  return register_shares(2, favours_producer).second - kScalarRegisters;
}

// The leader, or the follower.
class Warpgroup {
 public:
  Warpgroup(const Variant& variant, const Schedule& schedule, bool leads)
      : block_(schedule.block_n) {
    const Pass pass = variant.pass;
    const auto head = static_cast<int>(variant.head_size);
    const auto values = static_cast<int>(variant.value_size);
    const int all = sums_values(pass) ? values : head;
    const int cut = kernel::hopper::leader_columns(all);
    sums_ = pass == Pass::dkv ? (leads ? values : head) : leads ? cut : all - cut;
    resident_ = leads ? head : needs_score_gradient(pass) ? values : 0;
    // Unless they are chained, the factors take the first product's registers.
    registers_ = (sums_ + block_) / 2 + (schedule.chained != 0 ? block_ / 4 : 0);
    // A leader with rows of queries keeps their terms or their softmax.
    others_ = leads ? feature_registers(variant, schedule) + (has_key_rows(pass) ? 0 : 8)
                    : (variant.has(Feature::dropout) ? 16 : 0);
    may_hold_ = schedule.tile_in_registers != 0;
  }

  [[nodiscard]] int summed_columns() const { return sums_; }
  [[nodiscard]] int least_registers() const { return registers_; }
  [[nodiscard]] int wanted_registers() const { return registers_ + others_ + held_columns() / 4; }

  // As many as it can. They reach the registers through a stage of the stream, so must fit one.
  [[nodiscard]] int held_columns() const {
    using kernel::sm90::tile_bytes;
    const int room = 4 * std::max(most_matrix_registers() - registers_ - others_, 0);
    const int panels =
        std::min(std::min(resident_, room) / kBoxColumns,
                 tile_bytes(block_, resident_) / tile_bytes(kGroupRows, kBoxColumns));
    return may_hold_ ? panels * kBoxColumns : 0;
  }

 private:
  int block_;
  int sums_;
  int resident_;
  int registers_;  // for the sums, the first product and the factors
  int others_;
  bool may_hold_;
};

bool fits(const WideSizes& sizes) {
  return wide_layout_of(sizes).bytes <= most_shared_bytes(kHopper);
}

// The schedule's stages are those of Q or K. Those of dO or V take the room that is left.
WideSizes wide_sizes(const Variant& variant, const Schedule& schedule) {
  WideSizes sizes{.head_size = static_cast<int>(variant.head_size),
                  .value_size = static_cast<int>(variant.value_size),
                  .block_n = schedule.block_n,
                  .qk_stages = schedule.stages,
                  .vo_stages = 4,
                  .held_qk = Warpgroup(variant, schedule, true).held_columns(),
                  .held_vo = Warpgroup(variant, schedule, false).held_columns(),
                  .key_rows = has_key_rows(variant.pass),
                  .score_gradient = needs_score_gradient(variant.pass),
                  .sums_both = variant.pass == Pass::dkv,
                  .epilogue_buffers = true};
  while (!fits(sizes) && lower(sizes.vo_stages, 2)) {
  }
  if (fits(sizes)) return sizes;
  // A second stage is worth more than the buffers.
  sizes.epilogue_buffers = false;
  if (fits(sizes)) return sizes;
  sizes.vo_stages = 1;
  sizes.epilogue_buffers = true;
  sizes.epilogue_buffers = fits(sizes);
  return sizes;
}

int most_of(int (Warpgroup::*registers)() const, const Variant& variant, const Schedule& schedule) {
  return std::max((Warpgroup(variant, schedule, true).*registers)(),
                  (Warpgroup(variant, schedule, false).*registers)());
}

}  // namespace

bool can_share_tile(const Variant& variant) {
  const Pass pass = variant.pass;
  if (pass == Pass::forward) {
    return value_slice(variant) < variant.value_size && !variant.has(Feature::paged) &&
           !variant.has_eight_bit_products();
  }
  if (pass == Pass::dkv) return !variant.fits_dk_and_dv();
  // Each warpgroup needs some of the columns.
  return (pass == Pass::dq || pass == Pass::dk || pass == Pass::dv) && !variant.fits_dk_and_dv() &&
         (pass == Pass::dv ? variant.value_size : variant.head_size) > kBoxColumns;
}

bool gains_by_sharing(const Variant& variant) {
  using enum Feature;
  return !variant.has_bias() && !variant.is_sparse() && !variant.has_score_function() &&
         !variant.has(key_mask) && (!variant.has(boolean_mask) || variant.pass == Pass::dkv);
}

Resources wide_resources(const Variant& variant, const Schedule& schedule) {
  const WideSizes sizes = wide_sizes(variant, schedule);
  const auto [producer, consumer] = register_shares(
      2, most_of(&Warpgroup::wanted_registers, variant, schedule) <= most_matrix_registers(true));
  return {3 * kernel::sm90::kGroupThreads, producer, consumer, wide_layout_of(sizes).bytes,
          sizes.epilogue_buffers};
}

void check_wide_schedule(const Variant& variant, const Schedule& schedule, Reasons& reasons) {
  if (!can_share_tile(variant)) {
    reasons.add_if(true, "needs a block_m of 128 or more for such a call");
    return;
  }
  check_resources(wide_resources(variant, schedule),
                  most_of(&Warpgroup::least_registers, variant, schedule) + kScalarRegisters,
                  reasons);
  // With one, the leader would wait for a block that it or the follower must first release.
  reasons.add_if(schedule.stages < 2, "needs two stages for a block_m of 64");
}

Schedule fitted_wide(const Variant& variant, Schedule s) {
  while (most_of(&Warpgroup::wanted_registers, variant, s) > most_matrix_registers() &&
         (lower(s.block_n, 32, 16) || lower(s.chained, 0))) {
  }
  // A single stage is enough only where a block's first product is its last use.
  const int least_stages = sums_values(variant.pass) ? 2 : 1;
  const auto lacks_room = [&] {
    const WideSizes sizes = wide_sizes(variant, s);
    return !fits(sizes) || sizes.vo_stages < least_stages;
  };
  while (lacks_room() && (lower(s.stages, 2) || lower(s.block_n, 16, 16))) {
  }
  return s;
}

Products wide_products(const Variant& variant, const Schedule& schedule) {
  return {{schedule.block_n, LeftOperand::registers},
          {schedule.block_n, LeftOperand::descriptor},
          {Warpgroup(variant, schedule, true).summed_columns(), LeftOperand::registers},
          {Warpgroup(variant, schedule, false).summed_columns(), LeftOperand::registers}};
}

void define_wide_sizes(Config& config, const Variant& variant, const Schedule& schedule) {
  const WideSizes sizes = wide_sizes(variant, schedule);
  config.define("kVoStages", sizes.vo_stages);
  config.define("kHeldQk", sizes.held_qk);
  config.define("kHeldVo", sizes.held_vo);
}

}  // namespace attnjit::generator::hopper
