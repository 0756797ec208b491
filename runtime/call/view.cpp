#include "runtime/call/view.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/call/overlap.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

using generator::bytes_of;
using generator::name_of;

constexpr std::int64_t kStrideLimit = std::int64_t{1} << 40;  // TMA's, in bytes
constexpr std::string_view kLetters = "bghrc";

constexpr Axis axis_of(char letter) {
  return letter == 'b'   ? kBatch
         : letter == 'g' ? kGroup
         : letter == 'h' ? kHead
         : letter == 'r' ? kRow
                         : kColumn;
}

bool is_aligned(const void* data, std::int64_t alignment) {
  return reinterpret_cast<std::uintptr_t>(data) % alignment == 0;
}

// Sizes line up from the last axis, as in NumPy.
bool broadcasts_to(const Dims& sizes, const Dims& full) {
  return sizes.size() <= full.size() &&
         std::equal(
             sizes.begin(), sizes.end(), full.end() - sizes.size(),
             [](std::int64_t size, std::int64_t wanted) { return size == wanted || size == 1; });
}

}  // namespace

const AxisOrders& axis_orders(const char* name, const Dims& matrices) {
  static constexpr std::array<AxisOrders, 3> kOrders{
      {{"brc", "brc", "bhr", "bhrc", "bh", "h"},
       {"brhc", "bhrc", "bhr", "bhrc", "bh", "h"},
       {"brghc", "bghrc", "bghr", "bghrc", "bgh", "gh"}}};
  if (matrices.size() < 3 || matrices.size() > 5 ||
      *std::min_element(matrices.begin(), matrices.end()) < 0) {
    refuse(
        "{}: expected the shape [batch, length, heads, size], or that with no head axis or two, "
        "found {}",
        name, text_of(matrices));
  }
  return kOrders.at(matrices.size() - 3);
}

Extents extents_of(const Dims& sizes, std::string_view axes) {
  Extents extents{1, 1, 1, 1, 1};
  for (std::size_t i = 0; i < axes.size(); ++i) extents[axis_of(axes[i])] = sizes[i];
  return extents;
}

Dims dims_of(const Extents& extents, std::string_view axes) {
  Extents sizes{};
  for (std::size_t i = 0; i < axes.size(); ++i) sizes[i] = extents[axis_of(axes[i])];
  return Dims(std::span(sizes.data(), axes.size()));
}

std::string text_of(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

void Form::check(const char* name, DType found, const Dims& sizes) const {
  if (const Dims full = dims_of(extents, axes);
      broadcasts ? !broadcasts_to(sizes, full) : sizes != full) {
    refuse("{}: expected {} {}{}{}, found {}", name,
           broadcasts ? "a shape that broadcasts to" : "the shape", text_of(full),
           *reason != '\0' ? " " : "", reason, text_of(sizes));
  }
  if (found != dtype)
    refuse("{}: expected the type {}, found {}", name, name_of(dtype), name_of(found));
}

void View::describe(const char* tensor_name, const void* address, DType type, const Dims& dims,
                    const Dims& steps, const Form& form) {
  form.check(tensor_name, type, dims);
  name = tensor_name;
  dtype = type;
  axes = form.axes.substr(form.axes.size() - dims.size());
  sizes = extents_of(dims, axes);
  if (steps.size() != 0 && steps.size() != dims.size()) {
    refuse("{}: expected {} strides or none, found {}", name, dims.size(), text_of(steps));
  }
  if (std::find(dims.begin(), dims.end(), 0) != dims.end()) return;
  data = address;
  bytes = bytes_of(dtype);
  for (std::size_t i = dims.size(); i-- > 0;) {
    set_stride(axis_of(axes[i]), steps.size() != 0 ? steps[i] : bytes / bytes_of(dtype));
  }
  require_alignment(bytes_of(dtype));
}

void View::set_stride(Axis axis, std::int64_t elements) {
  if (sizes[axis] == 1) return;
  if (elements < 0 || elements >= kStrideLimit / bytes_of(dtype)) {
    refuse("{}: expected strides from 0 to below 2^40 bytes, found {} elements along axis {}", name,
           elements, axes.find(kLetters[axis]));
  }
  strides[axis] = elements * bytes_of(dtype);
  std::int64_t span = 0;
  if (__builtin_mul_overflow(sizes[axis] - 1, strides[axis], &span) ||
      __builtin_add_overflow(bytes, span, &bytes)) {
    refuse("{}: expected a tensor that fits in memory, found the shape {}", name,
           text_of(dims_of(sizes, axes)));
  }
}

bool View::heads_are_even() const {
  return sizes[kGroup] <= 1 || sizes[kHead] <= 1 ||
         strides[kGroup] == sizes[kHead] * strides[kHead];
}

Layout View::layout() const {
  const auto is_whole = [](std::int64_t stride) { return stride % kVectorBytes == 0; };
  if (bytes == 0) return Layout::even_heads;
  if (strides[kColumn] != bytes_of(dtype) || !is_aligned(data, kVectorBytes) ||
      !std::all_of(strides.begin(), strides.begin() + kColumn, is_whole)) {
    return Layout::unaligned;
  }
  return heads_are_even() ? Layout::even_heads : Layout::uneven_heads;
}

bool View::has_word_pairs() const {
  const auto is_whole = [](std::int64_t stride) { return stride % 4 == 0; };
  return sizes[kColumn] % 2 == 0 && strides[kColumn] == 2 && is_aligned(data, 4) &&
         std::all_of(strides.begin(), strides.begin() + kColumn, is_whole);
}

View View::columns(std::int64_t first, std::int64_t count) const {
  View part = *this;
  part.sizes[kColumn] = count;
  if (data != nullptr) part.data = static_cast<const char*>(data) + first * strides[kColumn];
  return part;
}

const View& View::require_even_heads() const {
  if (!heads_are_even()) {
    refuse(
        "{}: expected a stride between groups of {} times that between heads, found {} and {} "
        "bytes; pass a contiguous copy",
        name, sizes[kHead], strides[kGroup], strides[kHead]);
  }
  return *this;
}

// Each axis must step over all the finer ones, or threads would write to the same place.
const View& View::require_writable() const {
  for (std::size_t axis = 0; axis < sizes.size() && bytes != 0; ++axis) {
    std::int64_t finer = bytes_of(dtype);
    for (std::size_t other = 0; other < sizes.size(); ++other) {
      if (other != axis && strides[other] <= strides[axis])
        finer += (sizes[other] - 1) * strides[other];
    }
    if (sizes[axis] > 1 && strides[axis] < finer) {
      refuse("{}: expected elements that do not overlap, found a stride of {} along axis {}", name,
             strides[axis] / bytes_of(dtype), axes.find(kLetters[axis]));
    }
  }
  return *this;
}

const View& View::require_contiguous() const {
  std::int64_t expected = bytes_of(dtype);
  for (std::size_t i = axes.size(); i-- > 0 && bytes != 0;) {
    const Axis axis = axis_of(axes[i]);
    if (sizes[axis] > 1 && strides[axis] != expected) {
      refuse("{}: expected a contiguous tensor, found a stride of {} along axis {}", name,
             strides[axis] / bytes_of(dtype), i);
    }
    expected *= sizes[axis];
  }
  return *this;
}

void View::require_alignment(std::int64_t alignment) const {
  if (!is_aligned(data, alignment)) {
    refuse("{}: expected an address that is a multiple of {} bytes, found {}; pass a copy", name,
           alignment, data);
  }
}

void require_separate(std::span<const View* const> outputs, std::span<const View* const> all) {
  for (const View* const output : outputs) {
    if (output->data == nullptr) continue;
    for (const View* const other : all) {
      if (other->data == nullptr || other == output || !share_memory(*output, *other)) continue;
      refuse("{}: expected memory of its own, found that of {}", output->name, other->name);
    }
  }
}

}  // namespace attnjit::runtime
