// Views of the caller's memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <stdexcept>

#include "attnjit/dtype.hpp"

namespace attnjit {

/// A tensor's sizes or strides: up to eight numbers, held without allocating.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.end())) {}
  explicit Dims(std::span<const std::int64_t> values) : size_(values.size()) {
    if (size_ > values_.size()) throw std::invalid_argument("a tensor has at most eight axes");
    std::copy(values.begin(), values.end(), values_.begin());
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t operator[](std::size_t axis) const { return values_[axis]; }
  std::int64_t& operator[](std::size_t axis) { return values_[axis]; }

  bool operator==(const Dims&) const = default;

 private:
  std::array<std::int64_t, 8> values_{};
  std::size_t size_ = 0;
};

template <class Data>
struct BasicTensor {
  Data* data = nullptr;  ///< Device memory.
  DType dtype = DType::f16;
  Dims sizes{};
  Dims strides{};  ///< In elements. Leave empty for a contiguous tensor.
};

using Input = BasicTensor<const void>;
using Output = BasicTensor<void>;

}  // namespace attnjit
