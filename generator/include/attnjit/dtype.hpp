#pragma once

namespace attnjit {

/// The type of a tensor's elements.
enum class DType { f16, bf16, f32 };

}  // namespace attnjit
