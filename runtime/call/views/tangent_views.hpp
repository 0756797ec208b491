// The tangents of a JVP or a double backward, validated.
#pragma once

#include "runtime/call/problem.hpp"

namespace attnjit::runtime {

struct TangentViews {
  TangentViews(const Tangents& tangents, const Shape& shape);

  View q, k, v, bias, sinks, out, lse;

  [[nodiscard]] Layout layout() const {
    return std::max({q.layout(), k.layout(), v.layout(), out.layout()});
  }

  [[nodiscard]] auto views() const { return joined(q, k, v, bias, sinks, out, lse); }
};

}  // namespace attnjit::runtime
