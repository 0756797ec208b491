// Count forwards from the first byte of one tensor, and backwards from the last byte of the other.
// They meet if steps along the axes of both add up to the distance between those two bytes.

#include "runtime/call/overlap.hpp"

#include <algorithm>

namespace attnjit::runtime {
namespace {

class StepSearch {
 public:
  StepSearch(const View& a, const View& b) {
    add_axes(a);
    add_axes(b);
  }

  bool covers(std::uint64_t distance) { return covers(distance, 0, reach_); }

 private:
  struct Steps {
    std::uint64_t stride;
    std::uint64_t most;
  };

  // The bytes of an element make one more axis.
  void add_axes(const View& view) {
    std::int64_t element = view.bytes;
    for (std::size_t axis = 0; axis < view.sizes.size(); ++axis) {
      add(view.strides[axis], view.sizes[axis] - 1);
      element -= view.strides[axis] * (view.sizes[axis] - 1);
    }
    add(1, element - 1);
  }

  // The longest stride comes first, and equal ones become one.
  void add(std::uint64_t stride, std::uint64_t most) {
    if (stride == 0 || most == 0) return;
    reach_ += stride * most;
    Steps* const end = axes_.data() + count_;
    Steps* const place =
        std::find_if(axes_.data(), end, [&](const Steps& axis) { return axis.stride <= stride; });
    if (place != end && place->stride == stride) {
      place->most += most;
      return;
    }
    std::copy_backward(place, end, end + 1);
    *place = {stride, most};
    ++count_;
  }

  // With the axes from `first` on, which together go as far as `reach`. In contiguous tensors the
  // first try succeeds, and slices of one buffer leave two or three for each axis.
  // NOLINTNEXTLINE(misc-no-recursion): once for each axis
  bool covers(std::uint64_t distance, std::size_t first, std::uint64_t reach) {
    if (distance == 0) return true;
    if (first == count_) return false;
    const auto [stride, most] = axes_[first];
    const std::uint64_t finer = reach - stride * most;
    for (std::uint64_t steps = std::min(most, distance / stride);
         distance - steps * stride <= finer && tries_left_-- > 0; --steps) {
      if (covers(distance - steps * stride, first + 1, finer)) return true;
      if (steps == 0) break;
    }
    return false;
  }

  std::array<Steps, 2 * std::tuple_size_v<Extents> + 1> axes_{};
  std::size_t count_ = 0;
  std::uint64_t reach_ = 0;
  int tries_left_ = 256;
};

}  // namespace

bool share_memory(const View& a, const View& b) {
  const auto first_of_a = reinterpret_cast<std::uintptr_t>(a.data);
  const auto first_of_b = reinterpret_cast<std::uintptr_t>(b.data);
  if (a.data == nullptr || b.data == nullptr || first_of_a >= first_of_b + b.bytes ||
      first_of_b >= first_of_a + a.bytes)
    return false;
  return a.data == b.data || StepSearch(a, b).covers(first_of_b + b.bytes - 1 - first_of_a);
}

}  // namespace attnjit::runtime
