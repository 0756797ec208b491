#pragma once

namespace attnjit {

/// The type of a tensor's elements. A boolean takes one byte. The last three are for quantised
/// keys and values; e4m3 is PyTorch's float8_e4m3fn, and e5m2 its float8_e5m2.
enum class DType { f16, bf16, f32, boolean, i32, i64, e4m3, i8, e5m2 };

}  // namespace attnjit
