// The products of the JVP and the double backward, for any family. A prime marks a tangent, so Q'
// is that of Q. With queries resident,
//
//   S = Q K^T     S' = Q' K^T + Q K'^T     dP = dO V^T     dP' = dO V'^T
//
// and with keys resident their transposes. score_tangents.cuh turns those into the left factors of
//
//   O'  += A V + P V'         dQ' += dS' K + dS K'
//   dV' += A^T dO             dK' += dS'^T Q + dS^T Q'
//
// So the JVP takes five products, dQ' seven, and dK' with dV' eight.
#pragma once

#include "abi/tangent_arguments.h"
#include "core/fragment.cuh"

namespace attnjit::kernel {

template <class Config>
constexpr bool kIsJvp = !Config::kKeyRows && !Config::kScoreGradient;

template <class Config>
constexpr TangentSizes tangent_sizes() {
  return {.element_bytes = bytes_of(Config::kType),
          .head_size = Config::kHeadSize,
          .value_size = Config::kValueSize,
          .block_m = Config::kBlockM,
          .block_n = Config::kBlockN,
          .stages = Config::kStages,
          .tile_stages = Config::kTileStages,
          .key_rows = Config::kKeyRows,
          .score_gradient = Config::kScoreGradient,
          .epilogue_buffers = Config::kEpilogueBuffers};
}

// Some rows of one side in shared memory, as a family's tiles.
template <class Config, class Qk, class Vo, SideLayout kLayout, bool kIsResident>
struct TangentSide {
  static constexpr int kBytes = kLayout.bytes;
  static constexpr bool kAreKeys = kIsResident == Config::kKeyRows;

  u32 address;

  DEVICE Qk qk() const { return {address}; }
  DEVICE Qk qk_tangent() const { return {address + kLayout.qk_tangent}; }
  DEVICE Vo vo() const { return {address + kLayout.vo}; }
  DEVICE Vo vo_tangent() const { return {address + kLayout.vo_tangent}; }
  DEVICE u32 terms() const { return address + kLayout.terms; }
  DEVICE u32 term_tangents() const { return address + kLayout.term_tangents; }

  // Calls load(tile, tensor).
  template <class Load>
  DEVICE void for_each_matrix(const MainloopArguments& mainloop, const TangentInputs& tangents,
                              Load load) const {
    load(qk(), kIsResident ? mainloop.resident_qk : mainloop.streamed_qk);
    load(qk_tangent(), kIsResident ? tangents.resident_qk : tangents.streamed_qk);
    load(vo(), kIsResident ? mainloop.resident_vo : mainloop.streamed_vo);
    if constexpr (kAreKeys) load(vo_tangent(), tangents.values);
  }
};

// None has the call's scale or dropout's yet.
template <int kColumns>
struct TangentProducts {
  Accumulator<kColumns> scores;
  Accumulator<kColumns> score_tangents;
  Accumulator<kColumns> weight_gradients;
  Accumulator<kColumns> weight_gradient_tangents;

  // Calls multiply(result, resident rows, streamed block, whether it adds to the result).
  template <class Config, class Rows, class Block, class Multiply>
  DEVICE void compute(Rows& rows, const Block& block, Multiply multiply) {
    multiply(scores, rows.qk(), block.qk(), false);
    multiply(score_tangents, rows.qk_tangent(), block.qk(), false);
    multiply(score_tangents, rows.qk(), block.qk_tangent(), true);
    if constexpr (Config::kScoreGradient) {
      multiply(weight_gradients, rows.vo(), block.vo(), false);
      multiply(weight_gradient_tangents, Config::kKeyRows ? rows.vo_tangent() : rows.vo(),
               Config::kKeyRows ? block.vo() : block.vo_tangent(), false);
    }
  }
};

template <class Config>
struct TangentFactors {
  using Factor = Operand<Config::kType, Config::kBlockN>;

  Factor weights;            // P
  Factor weight_tangents;    // A
  Factor gradients;          // dS
  Factor gradient_tangents;  // dS'
};

template <class Config>
struct TangentSums {
  static constexpr bool kHasVo = kIsJvp<Config> || Config::kVoGradient;

  Accumulator<Config::kHeadSize> qk;
  Accumulator<Config::kValueSize> vo;

  // Calls accumulate(sums, factor, streamed block, whether it is the block's first term of these).
  template <class Block, class Accumulate>
  DEVICE void add(TangentFactors<Config>& factors, const Block& block, Accumulate accumulate) {
    if constexpr (kHasVo) accumulate(vo, factors.weight_tangents, block.vo(), true);
    if constexpr (kIsJvp<Config>) accumulate(vo, factors.weights, block.vo_tangent(), false);
    if constexpr (Config::kQkGradient) {
      accumulate(qk, factors.gradient_tangents, block.qk(), true);
      accumulate(qk, factors.gradients, block.qk_tangent(), false);
    }
  }
};

}  // namespace attnjit::kernel
