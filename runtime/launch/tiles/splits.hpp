// Where a pass has too few tiles to fill the GPU, each is split along the other axis. The splits
// write parts in f32, and one helper adds those of all the call's passes, always in the same order.
#pragma once

#include "runtime/call/problem.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/scratch.hpp"
#include "templates/abi/helper_arguments.h"

namespace attnjit::runtime {

inline constexpr kernel::Splits kUnsplit{kernel::divisor_of(1), kernel::divisor_of(1),
                                         kernel::divisor_of(1)};

// Into how many parts the tiles of queries, or of keys, can be split on any device.
std::int64_t most_splits(const Shape& shape, bool key_rows);

// The fastest by a rough model. They go by the whole device, so a margin does not change the bits.
kernel::Splits choose_splits(const generator::Kernel& kernel, const Shape& shape,
                             const Device& device);

// Likewise for the tiles of a bias's gradient, whose splits divide the longest axis that is summed.
std::int64_t most_bias_splits(const Shape& shape, const View& gradient);
void choose_bias_splits(kernel::BiasGradientArguments& arguments, const generator::Kernel& kernel,
                        const Shape& shape, const View& gradient, const Device& device);

// Room for the parts of one result. It is empty where the result's tiles are never split.
class Parts {
 public:
  Parts() = default;
  Parts(const Extents& whole, std::int64_t most_splits, Scratch& scratch);

  explicit operator bool() const { return bool(floats_); }

  [[nodiscard]] kernel::RowView view(std::int64_t splits) const;

 private:
  View floats_;
};

// The results that wait for the helper.
class SplitResults {
 public:
  // Returns where the splits write. A result that is not wanted has no parts.
  kernel::RowView add(const View& whole, const Parts& parts, std::int64_t splits);

  // These enqueue the helper, if there is anything to add.
  void finish(const Device& device, Queue& queue);
  void finish_forward(const Problem& problem, const kernel::RowView& part_statistics,
                      const Device& device, Queue& queue);

 private:
  kernel::AddSplitsArguments arguments_{};
  int count_ = 0;
};

}  // namespace attnjit::runtime
