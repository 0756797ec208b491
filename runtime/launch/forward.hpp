#pragma once

#include "runtime/launch/launcher.hpp"
#include "runtime/launch/slabs.hpp"

namespace attnjit::runtime {

// The forward's workspace.
class ForwardScratch {
  Scratch scratch_;

 public:
  ForwardScratch(const Shape& shape, void* workspace)
      : scratch_(workspace),
        tiles(shape, false, scratch_),
        families({shape, nullptr}, scratch_),
        slabs(families.request(), scratch_) {
    // Only the splits of the decode family keep a sequence's bits, and know an unused row's sink.
    const generator::Variant& variant = families.request().on_hopper;
    if (shape.is_frugal || shape.splits == 1 || shape.batch_invariant ||
        (shape.sinks && shape.is_ragged()) || variant.short_keys > 0 || variant.is_wide() ||
        shape.must_decode)
      return;
    const std::int64_t splits = most_splits(shape, false);
    parts.out = {
        {shape.batch, 1, shape.heads(), shape.queries, shape.value_size}, splits, scratch_};
    parts.statistics = {{shape.batch, 1, shape.heads(), shape.queries, 2}, splits, scratch_};
  }

  [[nodiscard]] std::size_t bytes() const { return scratch_.bytes(); }

  TileWorkspace tiles;
  FamilyWorkspaces families;
  Slabs slabs;
  ResultParts parts;
};

// For a problem that has rows, and has passed every check.
inline void enqueue_forward(const Plan& plan, const Problem& problem, const ForwardScratch& scratch,
                            Queue queue) {
  const LoadedKernel& loaded = plan.kernel(generator::Pass::forward);
  const bool keeps_summary = scratch.tiles.summary.is_kept();
  // A conditional forward is part of a backward, which finds a kept summary written.
  Progress progress;
  progress.has_summary = keeps_summary && problem.only_if != nullptr;
  Work work{plan,          problem, problem.shape, scratch.tiles, scratch.families,
            scratch.parts, queue,   progress};
  work.slabs = &scratch.slabs;
  if (keeps_summary) work.summarise_mask();  // whether or not this kernel reads it
  launcher_of(loaded.kernel.family).forward(loaded, work);
}

}  // namespace attnjit::runtime
