#pragma once

namespace attnjit {

/// The type of a tensor's elements. A boolean takes one byte.
enum class DType { f16, bf16, f32, boolean, i32, i64 };

}  // namespace attnjit
