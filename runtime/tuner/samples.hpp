// Summaries of timings that a few outliers do not move.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace attnjit::runtime {

inline double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// From the median.
inline double median_deviation(std::vector<double> values) {
  const double middle = median(values);
  for (double& value : values) value = std::abs(value - middle);
  return median(values);
}

}  // namespace attnjit::runtime
