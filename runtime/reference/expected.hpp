// Exact values, each with the most that rounding in a correct kernel can move it.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/reference/host_tensor.hpp"

namespace attnjit::reference {

struct Expected {
  double value = 0;
  double allowance = 0;

  // Adds term * factor.
  void add(const Expected& term, double factor);
};

// Holds one output's elements to their expected values.
class Judge {
 public:
  Judge(std::string name, const HostTensor& found) : name_(std::move(name)), found_(found) {}

  void check(std::int64_t index, const Expected& expected);

  [[nodiscard]] const std::string& fault() const { return fault_; }
  [[nodiscard]] double relative_error() const;

 private:
  std::string name_;
  const HostTensor& found_;
  std::string fault_;
  double error_squares_ = 0;
  double value_squares_ = 0;
};

// The most by which rounding to this type moves a number that underflows.
double underflow_of(DType dtype);

// Twice the relative error of one rounding to this type.
double epsilon_of(DType dtype);

}  // namespace attnjit::reference
