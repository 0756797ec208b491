#include "runtime/reference/expected.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace attnjit::reference {

void Expected::add(const Expected& term, double factor) {
  value += term.value * factor;
  allowance += term.allowance * std::abs(factor);
}

Expected operator+(const Expected& a, const Expected& b) {
  return {a.value + b.value, a.allowance + b.allowance};
}

Expected operator-(const Expected& a, const Expected& b) {
  return {a.value - b.value, a.allowance + b.allowance};
}

Expected operator*(const Expected& a, const Expected& b) {
  return {a.value * b.value,
          std::abs(a.value) * b.allowance + a.allowance * (std::abs(b.value) + b.allowance)};
}

Expected rounded(const Expected& number, double relative, double floor) {
  return {number.value,
          number.allowance + relative * (std::abs(number.value) + number.allowance) + floor};
}

Tally::Tally(const Tensors& outputs, bool has_every_query) : outputs_(outputs) {
  for (const auto& [name, tensor] : outputs) {
    for (const char* const summed : {"grad_k", "grad_v", "grad_bias", "grad_sinks"}) {
      if (has_every_query && (name == summed || name == std::string("tangent_") + summed))
        sums_[name].resize(tensor.count());
    }
  }
}

void Tally::set(const std::string& name, std::int64_t first,
                const std::vector<Expected>& elements) {
  if (!outputs_.contains(name)) return;
  auto& expected = expectations_[name];
  for (const Expected& element : elements) expected.emplace_back(first++, element);
}

Expected* Tally::sum_at(std::string_view name, std::int64_t index) {
  const auto found = sums_.find(name);
  return found != sums_.end() ? &found->second[index] : nullptr;
}

Expectations Tally::finish() {
  for (const auto& [name, sums] : sums_) set(name, 0, sums);
  return std::move(expectations_);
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
