#include "runtime/reference/expected.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace attnjit::reference {

void Expected::add(const Expected& term, double factor) {
  value += term.value * factor;
  allowance += term.allowance * std::abs(factor);
}

void Judge::check(std::int64_t index, const Expected& expected) {
  const double found = found_.get(index);
  bool right = found == expected.value || (std::isnan(found) && std::isnan(expected.value));
  if (std::isfinite(expected.value)) {
    right = std::abs(found - expected.value) <= expected.allowance + underflow_of(found_.dtype);
    error_squares_ += std::pow(found - expected.value, 2);
    value_squares_ += std::pow(expected.value, 2);
  }
  if (right || !fault_.empty()) return;
  Dims place = found_.sizes;
  for (std::size_t axis = place.size(); axis-- > 0; index /= found_.sizes[axis]) {
    place[axis] = index % found_.sizes[axis];
  }
  fault_ = fmt::format("{}[{}] is {:.7g}, expected {:.7g}", name_, fmt::join(place, ", "), found,
                       expected.value);
}

double Judge::relative_error() const {
  return std::sqrt(error_squares_ / (value_squares_ > 0 ? value_squares_ : 1));
}

double underflow_of(DType dtype) { return dtype == DType::f16 ? 0x1p-25 : 0x1p-100; }

double epsilon_of(DType dtype) {
  return dtype == DType::f16 ? 0x1p-10 : dtype == DType::bf16 ? 0x1p-7 : 0x1p-23;
}

}  // namespace attnjit::reference
