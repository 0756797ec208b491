// What the JVP and the double backward add to a call's workspace and launches.
#pragma once

#include "runtime/call/views/tangent_views.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/backward/common_keys.hpp"
#include "runtime/launch/launcher.hpp"

namespace attnjit::runtime {

// Kernels read all three matrices. One that the caller left out repeats a row of zeros.
class TangentOperands : public TangentViews {
 public:
  TangentOperands(const TangentViews& given, const Shape& shape, bool has_terms, Scratch& scratch);

  void clear_zeros(Queue& queue) const { queue.fill_with_zeros(zeros_); }

  View terms;  // their tangents, in the double backward

  // For the correction of dS K', if the keys have a tangent.
  CommonKeys common_keys;
  View row_gradients;  // the backward's, since the scratch's own get their tangents

 private:
  View zeros_;
};

class JvpScratch {
  Scratch scratch_;

 public:
  JvpScratch(const Shape& shape, const TangentViews& given, void* workspace)
      : scratch_(workspace),
        tiles(shape, false, scratch_),
        tangents(given, shape, false, scratch_) {}

  [[nodiscard]] std::size_t bytes() const { return scratch_.bytes(); }

  TileWorkspace tiles;
  TangentOperands tangents;
};

// For a problem that has rows, and has passed every check.
void enqueue_jvp(const Plan& plan, const Problem& problem, const JvpScratch& scratch, Queue queue);

inline kernel::Sinks sink_tangents(const TangentViews& tangents) {
  return {strided_view(tangents.sinks), element_of(tangents.sinks.dtype)};
}

}  // namespace attnjit::runtime
