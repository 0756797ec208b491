#pragma once

namespace attnjit {

/// The type of a tensor's elements. A boolean takes one byte. The last two are for quantised keys
/// and values; e4m3 is PyTorch's float8_e4m3fn.
enum class DType { f16, bf16, f32, boolean, i32, i64, e4m3, i8 };

}  // namespace attnjit
