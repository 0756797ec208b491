// A caller's tensor, checked and seen along five axes, whichever of them it has and in whatever
// order. Nothing here allocates unless it throws std::invalid_argument.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "attnjit/tensor.hpp"
#include "generator/spec/variant.hpp"

namespace attnjit::runtime {

using generator::Layout;

inline constexpr std::int64_t kVectorBytes = 16;

enum Axis { kBatch, kGroup, kHead, kRow, kColumn };
using Extents = std::array<std::int64_t, 5>;

// The axes that each kind of tensor has, by their first letters. They go by q's rank.
struct AxisOrders {
  std::string_view matrices;
  std::string_view scores;
  std::string_view rows;
  std::string_view statistics;
  std::string_view slopes;
  std::string_view heads;
};

// Refuses a rank that is not 3, 4 or 5, and negative sizes.
const AxisOrders& axis_orders(const char* name, const Dims& matrices);

// Axes that are left out have size one.
Extents extents_of(const Dims& sizes, std::string_view axes);
Dims dims_of(const Extents& extents, std::string_view axes);

std::string text_of(const Dims& dims);

template <class Data>
bool is_present(const BasicTensor<Data>& tensor) {
  return tensor.data != nullptr || tensor.sizes.size() != 0;
}

// What a tensor must look like.
struct Form {
  DType dtype;
  std::string_view axes;
  Extents extents;
  const char* reason = "";  // follows the expected shape in a message
  bool broadcasts = false;

  void check(const char* name, DType found, const Dims& sizes) const;
};

struct View {
  const char* name = nullptr;  // null for a tensor that is absent
  const void* data = nullptr;  // null too for one that has no elements
  DType dtype = DType::f32;
  std::int64_t bytes = 0;  // from the first element to the end of the last
  std::string_view axes;
  Extents sizes{1, 1, 1, 1, 1};
  Extents strides{};  // in bytes; zero along an axis of size one

  View() = default;

  // An absent tensor gives an absent view.
  template <class Data>
  View(const char* tensor_name, const BasicTensor<Data>& tensor, const Form& form) {
    if (is_present(tensor))
      describe(tensor_name, tensor.data, tensor.dtype, tensor.sizes, tensor.strides, form);
  }

  explicit operator bool() const { return name != nullptr; }

  // Whether groups and heads can be counted through as one axis, and that axis's stride.
  [[nodiscard]] bool heads_are_even() const;
  [[nodiscard]] std::int64_t head_stride() const {
    return strides[sizes[kHead] > 1 ? kHead : kGroup];
  }

  [[nodiscard]] Layout layout() const;

  // Whether 16-bit elements can move two at a time.
  [[nodiscard]] bool has_word_pairs() const;

  [[nodiscard]] View columns(std::int64_t first, std::int64_t count) const;

  // Each returns the view, so that they can be chained, or throws.
  // NOLINTBEGIN(modernize-use-nodiscard)
  const View& require_even_heads() const;
  const View& require_writable() const;
  const View& require_contiguous() const;
  // NOLINTEND(modernize-use-nodiscard)
  void require_alignment(std::int64_t alignment) const;

 private:
  void describe(const char* tensor_name, const void* address, DType type, const Dims& dims,
                const Dims& steps, const Form& form);
  void set_stride(Axis axis, std::int64_t elements);
};

// For a tensor that may not be absent.
template <class Data>
View required_view(const char* name, const BasicTensor<Data>& tensor, const Form& form) {
  if (!is_present(tensor)) form.check(name, form.dtype, {});
  return {name, tensor, form};
}

// One list of pointers, from views, arrays of views and other such lists.
template <class... Parts>
auto joined(const Parts&... parts) {
  const auto pointers = []<class Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, View>) {
      return std::tuple(&part);
    } else if constexpr (std::is_same_v<typename Part::value_type, View>) {
      return std::apply([](const auto&... views) { return std::tuple(&views...); }, part);
    } else {
      return part;
    }
  };
  return std::apply([](auto... views) { return std::array{views...}; },
                    std::tuple_cat(pointers(parts)...));
}

// Refuses an output that shares memory with another tensor. Views of one buffer may interleave.
void require_separate(std::span<const View* const> outputs, std::span<const View* const> all);

}  // namespace attnjit::runtime
