#include "runtime/problem.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "generator/schedule_table.hpp"

namespace attnjit::runtime {
namespace {

using generator::bytes_of;
using generator::name_of;

constexpr std::int64_t kVectorBytes = 16;
constexpr std::int64_t kStrideLimit = std::int64_t{1} << 40;  // TMA's, in bytes
constexpr std::int64_t kMostTiles = (std::int64_t{1} << 31) - 1;
constexpr std::int64_t kFewestTileRows = 64;

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::invalid_argument(fmt::format(format, std::forward<Arguments>(arguments)...));
}

std::string text_of(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

void require_four_axes(const char* name, const Input& tensor, const char* axes) {
  const Dims& sizes = tensor.sizes;
  if (sizes.size() != 4 || *std::min_element(sizes.begin(), sizes.end()) < 0) {
    refuse("{}: expected the shape [{}], found {}", name, axes, text_of(sizes));
  }
}

template <class Data>
void require(const char* name, const BasicTensor<Data>& tensor, DType dtype, const Dims& sizes,
             const char* why) {
  if (tensor.sizes != sizes) {
    refuse("{}: expected the shape {} {}, found {}", name, text_of(sizes), why,
           text_of(tensor.sizes));
  }
  if (tensor.dtype != dtype) {
    refuse("{}: expected the type {}, found {}", name, name_of(dtype), name_of(tensor.dtype));
  }
}

void check_limits(const Shape& shape) {
  if (std::max(shape.queries, shape.keys) > kLongestSequence) {
    refuse("{}: expected a length of at most {}, found {}", shape.queries > shape.keys ? "q" : "k",
           kLongestSequence, std::max(shape.queries, shape.keys));
  }
  const std::int64_t tiles = (shape.queries + kFewestTileRows - 1) / kFewestTileRows;
  if (!shape.has_no_output() && shape.batch > kMostTiles / tiles / shape.heads) {
    refuse("q: expected batch * heads * ceil(queries / {}) below 2^31, found {} * {} * {}",
           kFewestTileRows, shape.batch, shape.heads, tiles);
  }
}

float scale_of(const Attention& call, std::int64_t head_size) {
  if (!call.scale) return static_cast<float>(1 / std::sqrt(static_cast<double>(head_size)));
  if (!std::isfinite(*call.scale)) refuse("scale: expected a finite number, found {}", *call.scale);
  return *call.scale;
}

// A tensor with its strides filled in and counted in bytes.
class Layout {
 public:
  template <class Data>
  Layout(const char* name, const BasicTensor<Data>& tensor)
      : name_(name),
        data_(tensor.data),
        element_(bytes_of(tensor.dtype)),
        sizes_(tensor.sizes),
        strides_(tensor.sizes) {
    if (tensor.strides.size() != 0 && tensor.strides.size() != sizes_.size()) {
      refuse("{}: expected {} strides or none, found {}", name, sizes_.size(),
             text_of(tensor.strides));
    }
    if (is_empty()) return;
    if (data_ == nullptr) refuse("{}: expected device memory, found a null pointer", name);
    bytes_ = element_;
    for (std::size_t axis = sizes_.size(); axis-- > 0;) {
      set_stride(axis, tensor.strides.size() != 0 ? tensor.strides[axis] : bytes_ / element_);
    }
  }

  // For [batch, rows, heads, columns], whose rows move as 16-byte vectors.
  [[nodiscard]] View as_matrices() const {
    if (is_empty()) return {.name = name_};
    if (strides_[3] != element_) {
      refuse("{}: expected a stride of 1 along the last axis, found {}", name_,
             strides_[3] / element_);
    }
    require_alignment(kVectorBytes);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (strides_[axis] % kVectorBytes != 0) {
        refuse(
            "{}: expected strides that are multiples of {} bytes, found {} bytes along axis {}; "
            "pass a contiguous copy",
            name_, kVectorBytes, strides_[axis], axis);
      }
    }
    return {name_, data_, bytes_, strides_[0], strides_[2], strides_[1]};
  }

  // For [batch, heads, rows].
  [[nodiscard]] View as_row_statistics() const {
    if (is_empty()) return {.name = name_};
    require_alignment(element_);
    return {name_, data_, bytes_, strides_[0], strides_[1], strides_[2]};
  }

  // Each axis must step over all the finer ones, or threads would write to the same place.
  [[nodiscard]] const Layout& writable() const {
    for (std::size_t axis = 0; axis < sizes_.size() && !is_empty(); ++axis) {
      std::int64_t finer = element_;
      for (std::size_t other = 0; other < sizes_.size(); ++other) {
        if (other != axis && strides_[other] <= strides_[axis]) finer += reach(other);
      }
      if (sizes_[axis] > 1 && strides_[axis] < finer) {
        refuse("{}: expected elements that do not overlap, found a stride of {} along axis {}",
               name_, strides_[axis] / element_, axis);
      }
    }
    return *this;
  }

 private:
  [[nodiscard]] bool is_empty() const {
    return std::find(sizes_.begin(), sizes_.end(), 0) != sizes_.end();
  }

  [[nodiscard]] std::int64_t reach(std::size_t axis) const {
    return (sizes_[axis] - 1) * strides_[axis];
  }

  void set_stride(std::size_t axis, std::int64_t elements) {
    if (sizes_[axis] == 1) elements = 0;
    if (elements < 0 || elements >= kStrideLimit / element_) {
      refuse("{}: expected strides from 0 to below 2^40 bytes, found {} elements along axis {}",
             name_, elements, axis);
    }
    strides_[axis] = elements * element_;
    std::int64_t span = 0;
    if (__builtin_mul_overflow(sizes_[axis] - 1, strides_[axis], &span) ||
        __builtin_add_overflow(bytes_, span, &bytes_)) {
      refuse("{}: expected a tensor that fits in memory, found the shape {}", name_,
             text_of(sizes_));
    }
  }

  void require_alignment(std::int64_t bytes) const {
    if (reinterpret_cast<std::uintptr_t>(data_) % bytes != 0) {
      refuse("{}: expected an address that is a multiple of {} bytes, found {}; pass a copy", name_,
             bytes, data_);
    }
  }

  const char* name_;
  const void* data_;
  std::int64_t element_;
  Dims sizes_;
  Dims strides_;
  std::int64_t bytes_ = 0;
};

// Views of one buffer may interleave, so only a shared first element proves an overlap.
void check_outputs_are_separate(const Problem& problem) {
  for (const View* const output : {&problem.out, &problem.lse}) {
    for (const View* const other : problem.views()) {
      if (other != output && output->data != nullptr && output->data == other->data) {
        refuse("{}: expected memory of its own, found that of {}", output->name, other->name);
      }
    }
  }
}

}  // namespace

generator::Variant Shape::variant(generator::Architecture architecture) const {
  using generator::MaskKind;
  return {architecture, dtype, head_size, value_size,
          causal == Causal::none ? MaskKind::none : MaskKind::causal};
}

int Shape::bucket() const { return generator::length_bucket(queries, keys); }

Shape shape_of(const Attention& call) {
  require_four_axes("q", call.q, "batch, queries, heads, head size");
  require_four_axes("k", call.k, "batch, keys, key heads, head size");
  require_four_axes("v", call.v, "batch, keys, key heads, head size");
  const Shape shape{.batch = call.q.sizes[0],
                    .queries = call.q.sizes[1],
                    .keys = call.k.sizes[1],
                    .heads = call.q.sizes[2],
                    .key_heads = call.k.sizes[2],
                    .head_size = call.q.sizes[3],
                    .value_size = call.v.sizes[3],
                    .dtype = call.q.dtype,
                    .causal = call.causal,
                    .scale = scale_of(call, call.q.sizes[3])};
  require("k", call.k, shape.dtype, {shape.batch, shape.keys, shape.key_heads, shape.head_size},
          "to match q's batch and head size");
  require("v", call.v, shape.dtype, {shape.batch, shape.keys, shape.key_heads, shape.value_size},
          "to match k");
  if (shape.heads != 0 && (shape.key_heads == 0 || shape.heads % shape.key_heads != 0)) {
    refuse(
        "k: expected a number of heads that divides q's {}, found {} (the axes are batch, "
        "length, heads, head size)",
        shape.heads, shape.key_heads);
  }
  if (call.causal < Causal::none || call.causal > Causal::bottom_right) {
    refuse("causal: expected a value of attnjit::Causal, found {}", static_cast<int>(call.causal));
  }
  check_limits(shape);
  return shape;
}

Problem problem_of(const Attention& call, const Shape& shape) {
  require("out", call.out, shape.dtype, {shape.batch, shape.queries, shape.heads, shape.value_size},
          "to match q");
  Problem problem{.shape = shape,
                  .q = Layout("q", call.q).as_matrices(),
                  .k = Layout("k", call.k).as_matrices(),
                  .v = Layout("v", call.v).as_matrices(),
                  .out = Layout("out", call.out).writable().as_matrices(),
                  .lse = {}};
  if (call.lse.data != nullptr || call.lse.sizes.size() != 0) {
    require("lse", call.lse, DType::f32, {shape.batch, shape.heads, shape.queries},
            "(batch, heads, queries)");
    problem.lse = Layout("lse", call.lse).writable().as_row_statistics();
  }
  check_outputs_are_separate(problem);
  return problem;
}

}  // namespace attnjit::runtime
