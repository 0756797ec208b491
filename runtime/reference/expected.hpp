// Exact values, each with the most that rounding in a correct kernel can move it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/reference/host_tensor.hpp"

namespace attnjit::reference {

struct Expected {
  double value = 0;
  double allowance = 0;

  // Adds term * factor.
  void add(const Expected& term, double factor);
};

// These carry the allowances along, and add no rounding of their own.
Expected operator+(const Expected& a, const Expected& b);
Expected operator-(const Expected& a, const Expected& b);
Expected operator*(const Expected& a, const Expected& b);

// After a rounding that is off by at most `relative` of the number, and `floor` more.
Expected rounded(const Expected& number, double relative, double floor = 0);

// For each output, some of its elements by their index.
using Expectations = std::map<std::string, std::vector<std::pair<std::int64_t, Expected>>>;

// Gathers expectations query by query, for those outputs that the call has.
class Tally {
 public:
  // The results that many queries add to are known only if `has_every_query`.
  Tally(const Tensors& outputs, bool has_every_query);

  void set(const std::string& name, std::int64_t first, const std::vector<Expected>& elements);

  [[nodiscard]] bool has_sums(std::string_view name) const { return sums_.contains(name); }

  // Null if that sum is not wanted.
  Expected* sum_at(std::string_view name, std::int64_t index);

  Expectations finish();

 private:
  const Tensors& outputs_;
  Expectations expectations_;
  std::map<std::string, std::vector<Expected>, std::less<>> sums_;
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
