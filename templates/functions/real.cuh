// What `float` means in a score function: a dual number, which carries its derivative along.
#pragma once

#include "ptx/math.cuh"

// Only argument-dependent lookup finds these functions, so plain numbers keep CUDA's own.
namespace attnjit::kernel::dual {

struct Real {
  float value = 0;
  float derivative = 0;
  // Known at compile time as a rule, so constants cost nothing. A zero derivative would not do: the
  // compiler must keep 0 * x, which an infinite x also turns into NaN.
  bool varies = false;
  bool has_score = false;  // whether the value depends on the score

  Real() = default;
  DEVICE constexpr Real(float own, float own_derivative, bool is_varying, bool is_of_score)
      : value(own), derivative(own_derivative), varies(is_varying), has_score(is_of_score) {}

  // NOLINTNEXTLINE(google-explicit-constructor): numbers mix with it as they do with a float
  DEVICE constexpr Real(auto number) requires(!__is_class(decltype(number)))
      : value(static_cast<float>(number)) {}

  template <class Integer>
  DEVICE constexpr explicit operator Integer() const requires(Integer(0.5) == Integer(0)) {
    return static_cast<Integer>(value);
  }

  DEVICE constexpr explicit operator bool() const { return value != 0; }
};

// The chain rule, given the result and its derivative in each argument.
DEVICE constexpr Real chain(float value, Real a, float in_a) {
  return {value, a.varies ? a.derivative * in_a : 0, a.varies, a.has_score};
}

DEVICE constexpr Real chain(float value, Real a, float in_a, Real b, float in_b) {
  const float derivative = !b.varies   ? chain(value, a, in_a).derivative
                           : !a.varies ? b.derivative * in_b
                                       : a.derivative * in_a + b.derivative * in_b;
  return {value, derivative, a.varies || b.varies, a.has_score || b.has_score};
}

DEVICE constexpr Real operator+(Real a) { return a; }
DEVICE constexpr Real operator-(Real a) { return chain(-a.value, a, -1); }
DEVICE constexpr Real operator+(Real a, Real b) { return chain(a.value + b.value, a, 1, b, 1); }
DEVICE constexpr Real operator-(Real a, Real b) { return chain(a.value - b.value, a, 1, b, -1); }

DEVICE constexpr Real operator*(Real a, Real b) {
  return chain(a.value * b.value, a, b.value, b, a.value);
}

// A score is divided by way of the reciprocal, which is within two roundings and many times
// quicker. Other quotients are exact, since they may be rounded to an index.
DEVICE constexpr Real operator/(Real a, Real b) {
  const bool is_exact = !a.has_score && !b.has_score;
  const float inverse = is_exact ? 1 / b.value : ptx::reciprocal(b.value);
  const float quotient = is_exact ? a.value / b.value : a.value * inverse;
  return chain(quotient, a, inverse, b, -quotient * inverse);
}

DEVICE constexpr Real& operator+=(Real& a, Real b) { return a = a + b; }
DEVICE constexpr Real& operator-=(Real& a, Real b) { return a = a - b; }
DEVICE constexpr Real& operator*=(Real& a, Real b) { return a = a * b; }
DEVICE constexpr Real& operator/=(Real& a, Real b) { return a = a / b; }

DEVICE constexpr bool operator==(Real a, Real b) { return a.value == b.value; }
DEVICE constexpr bool operator<(Real a, Real b) { return a.value < b.value; }
DEVICE constexpr bool operator<=(Real a, Real b) { return a.value <= b.value; }
DEVICE constexpr bool operator>(Real a, Real b) { return a.value > b.value; }
DEVICE constexpr bool operator>=(Real a, Real b) { return a.value >= b.value; }

}  // namespace attnjit::kernel::dual
