// Attention through kernels that are generated for the call at hand.
//
// Every function is thread-safe. Bad input throws std::invalid_argument; anything else that goes
// wrong throws std::runtime_error. Structs gain fields at their ends, so set fields by name.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attnjit/export.hpp"
#include "attnjit/tensor.hpp"

struct CUstream_st;

namespace attnjit {

/// A cudaStream_t or a CUstream.
using Stream = CUstream_st*;

/// With M queries and N keys, query i sees key j always, if j <= i, or if j <= i + N - M.
enum class Causal { none, top_left, bottom_right };

/// out = softmax(scale * q k^T) v. A query that sees no key gives zeros, and an LSE of -inf.
struct Attention {
  Input q{};     ///< [batch, queries, heads, head size]
  Input k{};     ///< [batch, keys, key heads, head size]; key heads divide heads
  Input v{};     ///< Like k.
  Output out{};  ///< Like q. It must not overlap another tensor.
  Output lse{};  ///< Optional: each row's natural log-sum-exp, [batch, heads, queries] in f32.
  Causal causal = Causal::none;
  std::optional<float> scale{};  ///< By default 1 / sqrt(head size).
  std::string_view schedule{};  ///< Changes to the shipped schedule, such as "block_n=64,stages=2".
};

/// Enqueues the call on `stream`. The first call of its kind loads a kernel from the disk cache,
/// or compiles it. No call allocates device memory or synchronises.
///
/// The call runs in the stream's context. With the null stream it runs on the device that holds q.
ATTNJIT_EXPORT void forward(const Attention& call, Stream stream = nullptr);

/// Inclusive bounds. The default is every length.
struct LengthRange {
  std::int64_t min_queries = 0;
  std::int64_t max_queries = std::numeric_limits<std::int64_t>::max();
  std::int64_t min_keys = 0;
  std::int64_t max_keys = std::numeric_limits<std::int64_t>::max();
};

/// Loads every kernel that calls like this one need, at these lengths and with any batch size,
/// head count, strides and scale. Such calls then never compile or touch the disk. Data pointers
/// may be null, and `out` may be left out.
ATTNJIT_EXPORT void prepare(const Attention& call, const LengthRange& lengths = {},
                            Stream stream = nullptr);

struct Explanation {
  std::string family;
  std::string architecture;
  std::string schedule;  ///< In the form that Attention::schedule takes.
  int threads = 0;       ///< Per block.
  int registers = 0;     ///< Per thread at launch; warpgroups then trade them.
  int shared_bytes = 0;  ///< Per block.
  int spilled_bytes = 0;
  std::vector<std::string> warnings;  ///< The assembler's, about lost speed.
};

/// Describes the kernel that `forward` would launch, compiling it if need be. Data pointers may be
/// null, and `out` may be left out.
ATTNJIT_EXPORT Explanation explain(const Attention& call, Stream stream = nullptr);

}  // namespace attnjit
