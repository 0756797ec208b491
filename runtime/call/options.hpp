// A call's options. Python's binding, the command's flags, manifests, recording, `explain` and the
// checks of ranges all follow from the table here. Beside its row, an option needs its fields in
// Attention, in attnjit_attention with from_c, and in Python's Options.
//
// Tensors, the functions' scalars and dropout's seed and offset are data, and have no rows. Nor has
// the schedule, which each command treats in its own way: `bench` takes several and `tune` none.
#pragma once

#include <array>

#include "runtime/call/option_types.hpp"
#include "runtime/call/shape.hpp"

namespace attnjit::runtime {

inline constexpr std::array<std::string_view, 2> kCorners{"top-left", "bottom-right"};
inline constexpr std::array<std::string_view, 2> kSides{"left", "right"};
inline constexpr std::array<std::string_view, 2> kBlockAxes{"queries", "keys"};

inline constexpr std::int64_t kUsualBlock = BlockLists().query_block;

inline constexpr Range<float> kAboveZero{.least = std::numeric_limits<float>::denorm_min(),
                                         .words = "a finite number above zero"};

// Calls visit(option, value) for each. The call may be const. Once a visitor is inlined, the rows
// fold into constants, provided that it passes no row's address on.
template <class Call, class Visit>
void for_each_option(Call& call, Visit visit) {
  using generator::Feature;
  visit(ChoiceOption{.name = "causal",
                     .help = "Causal mask, and its corner",
                     .range = {0, kCorners.size(), "a value of attnjit::Causal"},
                     .words = kCorners,
                     .sample = R"("top-left")"},
        call.causal);
  visit(PairOption{.name = "window",
                   .help = "Keys seen on each side; -1 is all",
                   .range = {.least = -1,
                             .words = "a left reach and a right one of 0 or more, or -1 for none"},
                   .words = kSides,
                   .sample = "[1023, 0]"},
        PairValue{call.window.left, call.window.right, Window().left});
  visit(IntegerOption{.name = "diagonal",
                      .help = "Move the band and ALiBi so many keys later; default: 0",
                      .range = {-kLongestSequence, kLongestSequence,
                                "a number of keys from {0} to {1}"},
                      .sample = "-2"},
        call.diagonal);
  visit(RealOption{.name = "scale", .help = "Default: 1/sqrt(head size)", .sample = "0.125"},
        call.scale);
  visit(RealOption{.name = "softcap",
                   .help = "Bound scores by X * tanh(score / X)",
                   .range = kAboveZero,
                   .feature = {Feature::softcap},
                   .sample = "50"},
        call.softcap);
  visit(RealOption{.name = "masked_score",
                   .help = "What key_mask adds, instead of hiding",
                   .range = {-std::numeric_limits<float>::infinity(), 0,
                             "zero or less, such as -1e9"},
                   .feature = {Feature::finite_key_mask},
                   .sample = "-1000000000"},
        call.masked_score);
  visit(RateOption{.name = "dropout",
                   .help = "The rate, from 0 (default) to 1",
                   .range = {0, 1, "a rate from {0} to {1}"},
                   .feature = {Feature::dropout},
                   .sample = "0.1"},
        call.dropout.rate);
  visit(FlagOption{.name = "tf32",
                   .help = "Round the factors of f32 products to 11 bits, for speed",
                   .feature = {Feature::tf32},
                   .sample = "true"},
        call.tf32);
  visit(FlagOption{.name = "eight_bit",
                   .help = "Quantise q, k and v for 8-bit products",
                   .feature = {Feature::eight_bit},
                   .sample = "true"},
        call.eight_bit);
  visit(OutDtypeOption{.name = "out_dtype",
                       .python_name = "f32_out",
                       .help = "f32; default: the inputs' type",
                       .feature = {Feature::f32_out},
                       .sample = R"("f32")"},
        call);
  visit(IntegerOption{.name = "splits",
                      .help = "Cut each sequence's keys into so many parts",
                      .range = {0, 256, "a count from 1 to {1}, or 0 to leave it open"},
                      .sample = "1"},
        call.splits);
  visit(FlagOption{.name = "batch_invariant",
                   .help = "Give each sequence the same bits in any batch",
                   .feature = {Feature::invariant},
                   .sample = "true"},
        call.batch_invariant);
  visit(IntegerOption{.name = "sm_margin",
                      .help = "Leave so many multiprocessors to other streams; default: 0",
                      .range = {0, 1024, "a count of multiprocessors from {0} to {1}"},
                      .sample = "2"},
        call.sm_margin);
  visit(CodeOption{.name = "mask",
                   .python_name = "mask_mod",
                   .help = "True where q_idx sees kv_idx, in batch entry b and head h",
                   .feature = {Feature::mask_function},
                   .sample = R"("kv_idx <= q_idx")"},
        call.functions.mask);
  visit(CodeOption{.name = "score",
                   .python_name = "score_mod",
                   .help = "The new value of score, likewise",
                   .feature = {Feature::score_function},
                   .sample = R"("score * 2")"},
        call.functions.score);
  visit(PairOption{.name = "block_size",
                   .help = "Of block lists; default: 128",
                   .range = {.least = 1, .words = "sizes above zero"},  // block lists ask for more

                   .words = kBlockAxes,
                   .one_serves_both = true,
                   .sample = "[64, 32]"},
        PairValue{call.blocks.query_block, call.blocks.key_block, kUsualBlock});
  visit(FamilyOption{.name = "family", .help = "Force a kernel family", .sample = R"("hopper")"},
        call.family);
}

}  // namespace attnjit::runtime
