#pragma once

#include "runtime/launch/launcher.hpp"

namespace attnjit::runtime {

// The forward's workspace.
class ForwardScratch {
  Scratch scratch_;

 public:
  ForwardScratch(const Shape& shape, void* workspace)
      : scratch_(workspace), tiles(shape, false, scratch_), families({shape, nullptr}, scratch_) {}

  [[nodiscard]] std::size_t bytes() const { return scratch_.bytes(); }

  TileWorkspace tiles;
  FamilyWorkspaces families;
};

// For a problem that has rows, and has passed every check.
inline void enqueue_forward(const Plan& plan, const Problem& problem, const ForwardScratch& scratch,
                            Queue queue) {
  const LoadedKernel& loaded = plan.kernel(generator::Pass::forward);
  launcher_of(loaded.kernel.family)
      .forward(loaded, {plan, problem, problem.shape, scratch.tiles, scratch.families, queue});
}

}  // namespace attnjit::runtime
