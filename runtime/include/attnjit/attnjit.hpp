// Attention through kernels that are generated for the call at hand. docs/api.md has the rules.
//
// Every function is thread-safe. Bad input throws std::invalid_argument; anything else that goes
// wrong throws std::runtime_error. Structs gain fields at their ends, so set fields by name. A
// tensor that is left as it starts is absent.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attnjit/custom.hpp"
#include "attnjit/export.hpp"
#include "attnjit/tensor.hpp"

struct CUstream_st;

namespace attnjit {

/// A cudaStream_t or a CUstream.
using Stream = CUstream_st*;

/// With M queries and N keys, query i sees key j always, if j <= i, or if j <= i + N - M.
enum class Causal { none, top_left, bottom_right };

/// A query sees this many keys on each side of its own; -1 is no bound. Its own key is i under
/// Causal::top_left, and otherwise i + N - M. Attention::diagonal is added to either.
struct Window {
  std::int64_t left = -1;
  std::int64_t right = -1;
};

/// The same seed and offset drop the same weights, in the forward and in the backward.
struct Dropout {
  float rate = 0;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  Input state{};  ///< Optional: [2] in i64, a seed and an offset that kernels add to those.
};

/// Device memory, aligned to 16 bytes, that a call may overwrite. It may hold anything.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// out = dropout(softmax(score function(softcap(scale * q k^T)) + ALiBi + bias)) v, over the keys
/// that every mask shows. A query that sees no key gives zeros.
///
/// q, k, v and out may also have no head axis, or two: [batch, length, groups, heads, size].
///
/// For latent attention, let v be the first columns of k: the same address and strides. With null
/// data pointers, only a v that is narrower than k and has its strides counts as such.
struct Attention {
  Input q{};  ///< [batch, queries, heads, head size]
  Input k{};  ///< [batch, keys, key heads, head size]; key heads divide heads
  Input v{};  ///< [batch, keys, key heads, value size]
  /// [batch, queries, heads, value size], in q's type or f32. It must not overlap another tensor.
  /// Calls that let it be left out still read whether its `dtype` is f32, or with q in e4m3, f16.
  Output out{};
  Output lse{};  ///< Optional: each row's natural log-sum-exp, [batch, heads, queries] in f32.
  Causal causal = Causal::none;
  std::optional<float> scale{};  ///< By default 1 / sqrt(head size).
  /// Changes to the default schedules, such as "stages=2,dq.stages=2".
  std::string_view schedule{};
  Window window{};

  Input q_starts{};    ///< [n + 1] in i32: where n packed sequences start, and the last one ends.
  Input kv_starts{};   ///< Likewise. The two come together, with a batch size of one.
  Input kv_lengths{};  ///< [n] or [batch] in i32: how many of its keys each sequence uses.

  Input mask{};      ///< Booleans that broadcast to [batch, heads, queries, keys]; false hides.
  Input key_mask{};  ///< Booleans that broadcast to [batch, keys] or [batch, groups, keys].
  Input bias{};      ///< Broadcasts to [batch, heads, queries, keys]; in q's type or f32.
  std::optional<float> softcap{};  ///< Turns a score s into softcap * tanh(s / softcap).
  /// Broadcasts to [sequences, heads], in f32: the score lost per key of distance.
  Input alibi_slopes{};
  /// [heads], in f16, bf16 or f32: one more logit in each row, which has no value.
  Input sinks{};
  Dropout dropout{};

  Output statistics{};    ///< Optional, for `backward`: [batch, heads, queries, 2] in f32.
  Workspace workspace{};  ///< Of `workspace_bytes`.

  bool tf32 = false;  ///< Lets products of f32 tensors round their factors to 11 bits, for speed.
  /// Forces a kernel family: "pair", "serving", "decode", "hopper" or "portable".
  std::string_view family{};

  /// If given, `key_mask` adds this to a false key's scores instead of hiding it, as OpenFold does
  /// with -1e9. A row whose keys are all false then gets a mean of their values.
  std::optional<float> masked_score{};

  BlockLists blocks{};
  Functions functions{};

  /// [sequences, pages] in i32. k and v are then pools, [pages, page size, key heads, size], and a
  /// sequence's keys run through the pages in its row. It needs `kv_lengths`. `kv_starts` is then
  /// optional, and [sequences]: how far into those pages each sequence starts.
  Input page_table{};

  /// For k and v in e4m3, e5m2 or i8: what their elements are multiplied by, in f32. Each
  /// broadcasts to [sequences, key heads], or else both have the shape of k without its last axis.
  Input k_scale{};
  Input v_scale{};

  /// Into how many parts each sequence's keys are cut, up to 256. Zero goes by the whole batch.
  std::int64_t splits = 0;

  /// Makes the forward's bits for a sequence the same, whatever else the batch holds.
  bool batch_invariant = false;

  /// Moves each query's own key so many keys later, or if negative earlier; by 2^29 at most. The
  /// causal mask, the window and ALiBi all count from that key.
  std::int64_t diagonal = 0;

  /// Leaves so many multiprocessors to other streams' kernels, such as a collective's.
  std::int64_t sm_margin = 0;

  /// Optional, for `backward`: [`mask_summary_bytes` or more] in i8, aligned to 16 bytes. The
  /// forward leaves its summary of a mask tensor here, so that the backward need not make one.
  Output mask_summary{};

  /// [batch, queries, count] in i32, with contiguous rows: the keys that each query sees. k and v
  /// are then pools, and an entry is page * page size + row. A negative one is a hole, and one past
  /// the pool makes its query's results NaN. Of the masks and score changes, only softcap goes with
  /// it.
  Input key_indices{};

  /// Promises that the last call to use the workspace was a forward like this one, so that the plan
  /// of its work, if it made one, need not be made again. The two may differ only in `scale`, and
  /// in the addresses and contents of tensors other than the offsets, lengths and page table. Their
  /// matrices must be aligned alike. A false promise gives wrong results, or a fault.
  bool reuse_plan = false;

  /// For q in e4m3, which needs k and v in e4m3 too. Each of the three scales may then broadcast to
  /// [sequences, heads], or have its tensor's shape without the last axis and with one row for
  /// every 1, 2, 4, ... rows. Products are in 8 bits, and `out` is in f16, bf16 or f32.
  Input q_scale{};

  /// Quantises 16-bit q, k and v, and runs the forward's products in 8 bits. That can be faster on
  /// long sequences, and has 15 times the error. A call that cannot take it stays in 16 bits, as
  /// does one that has `statistics`.
  bool eight_bit = false;
};

/// The gradients of a loss. Each has the shape and type of its tensor, and all but `out` may be
/// left out.
struct Gradients {
  Input out{};  ///< With any strides. For a result in f32, it may also have q's type.
  Input lse{};
  Output q{};
  Output k{};
  Output v{};
  Output bias{};  ///< Contiguous.
  Output sinks{};
  std::vector<NamedOutput> tensors{};  ///< Of floats that the functions read. Contiguous.
};

/// A direction in which the inputs move, and how the results then move. Each has the shape and type
/// of its tensor. An input that is left out stays where it is.
struct Tangents {
  Input q{};
  Input k{};
  Input v{};
  Input bias{};
  Input sinks{};
  Output out{};
  Output lse{};  ///< Optional, unless `double_backward` follows.
};

/// Enqueues the call on `stream`. The first call of its kind loads a kernel from the disk cache,
/// or compiles it. No call allocates device memory or synchronises.
///
/// The call runs in the stream's context. With the null stream it runs on the device that holds q.
ATTNJIT_EXPORT void forward(const Attention& call, Stream stream = nullptr);

/// Likewise, given the call that `forward` ran. It reads `out`, `statistics` or else `lse`, and
/// any `mask_summary`. The same inputs always give the same bits.
ATTNJIT_EXPORT void backward(const Attention& call, const Gradients& gradients,
                             Stream stream = nullptr);

/// The Jacobian-vector product. Given the call that `forward` ran, it reads `out`, `statistics` and
/// any `mask_summary`, and writes the tangents of the output and the LSE.
ATTNJIT_EXPORT void jvp(const Attention& call, const Tangents& tangents, Stream stream = nullptr);

/// Writes how the results of `backward` move in that direction, while the gradients of the output
/// and the LSE stay as they are. It also reads the two tangents that `jvp` wrote.
///
/// These are the inputs' gradients, too, of a loss on the results of `backward` whose gradients are
/// the tangents, and of a loss on the results of `jvp` whose gradients are `gradients.out` and
/// `gradients.lse`.
ATTNJIT_EXPORT void double_backward(const Attention& call, const Tangents& tangents,
                                    const Gradients& gradients, Stream stream = nullptr);

/// What `forward` can use; a smaller call may ask for more. It runs with less, only slower, unless
/// the call decodes, or has offsets, lengths, a boolean mask, block lists, a mask function, wide
/// heads, or a shared bias whose rows are not aligned to 16 bytes. Data pointers may be null, which
/// counts as aligned.
ATTNJIT_EXPORT std::size_t workspace_bytes(const Attention& call);

/// Likewise for `backward`. It is enough for `forward` too.
ATTNJIT_EXPORT std::size_t workspace_bytes(const Attention& call, const Gradients& gradients);

/// What those two calls need. The second is enough for `jvp` too.
ATTNJIT_EXPORT std::size_t jvp_workspace_bytes(const Attention& call, const Tangents& tangents);
ATTNJIT_EXPORT std::size_t double_backward_workspace_bytes(const Attention& call,
                                                           const Tangents& tangents,
                                                           const Gradients& gradients);

/// The room that Attention::mask_summary needs. Where this is zero, the call leaves that unused.
ATTNJIT_EXPORT std::size_t mask_summary_bytes(const Attention& call);

/// A sequence gets NaN if its offsets decrease or overrun, its length overruns, or it uses a page
/// outside the pool. This throws for those instead, and for key_indices past the pool. They may be
/// in host memory; if they are on a device, it waits for the stream.
ATTNJIT_EXPORT void check_sequences(const Attention& call, Stream stream = nullptr);

/// Kernels give NaN for a count beyond its row, and skip indices that are out of range. This throws
/// for those instead, and for a block that is listed twice. It reads them as `check_sequences`
/// does.
ATTNJIT_EXPORT void check_blocks(const Attention& call, Stream stream = nullptr);

/// Five points are a block's corners and its centre. That is unsound: it can miss what a stride or
/// a thin band shows or hides.
enum class Sampling { every_score, five_points };

/// Writes the lists of a mask function, in ascending order, for as many batch entries and heads as
/// they have. All four tensors are needed. A count includes the blocks that its row has no room
/// for.
ATTNJIT_EXPORT void build_blocks(const Functions& functions, std::int64_t queries,
                                 std::int64_t keys, const OutputBlockLists& lists,
                                 Sampling sampling = Sampling::every_score,
                                 Stream stream = nullptr);

struct MaskPicture {
  std::int64_t query_block = 0;
  std::int64_t key_block = 0;
  std::int64_t blocks = 0;
  std::int64_t full_blocks = 0;
  std::int64_t partial_blocks = 0;
  double density = 0;  ///< The share of the blocks that are full or partial.
  std::string text;    ///< For a terminal, in UTF-8.
  std::string svg;
};

/// Draws the blocks that the band, the lists and the mask function leave to one batch entry and
/// head. Only the sizes of q, k and v matter. Unlike other calls, this allocates and synchronises.
ATTNJIT_EXPORT MaskPicture draw_mask(const Attention& call, std::int64_t batch = 0,
                                     std::int64_t head = 0, Stream stream = nullptr);

/// Writes which weights the call's dropout keeps, as contiguous [batch, heads, queries, keys]
/// booleans. Only the sizes of q, k and v matter.
ATTNJIT_EXPORT void dropout_mask(const Attention& call, const Output& keep,
                                 Stream stream = nullptr);

/// Adds one to the offset in a Dropout::state. Captured in a graph, it makes every replay fresh.
ATTNJIT_EXPORT void advance_dropout(const Output& state, Stream stream = nullptr);

/// The result of attention over some of the keys. `out` may be in f16, bf16 or f32.
struct Partial {
  Input out{};
  Input lse{};
};

/// Combines up to 32 results for the same queries into that over all their keys. `lse` is optional.
ATTNJIT_EXPORT void merge(std::span<const Partial> parts, const Output& out, const Output& lse = {},
                          Stream stream = nullptr);

/// New keys and values for a KV cache. As in Attention, the matrices may have no head axis, or two.
struct Append {
  Input k{};  ///< [batch, new tokens, key heads, head size], in f16, bf16 or f32
  Input v{};  ///< [batch, new tokens, key heads, value size]; absent for latent attention
  /// [sequences, keys, key heads, size], or pools of pages. They have k's type, or e4m3, e5m2 or
  /// i8, to which each element over its scale is rounded and saturated.
  Output k_cache{};
  Output v_cache{};

  /// [batch, new tokens] in i32 or i64, or [new tokens] for a batch of one: where each goes, as
  /// page * page size + row. It takes the place of the next three.
  Input slots{};
  Input page_table{};  ///< As in Attention; absent for a padded cache.
  Input kv_lengths{};  ///< After appending. A sequence's new tokens are its last ones.
  Input q_starts{};    ///< [n + 1] in i32, if the new tokens of n sequences are packed.

  /// As in Attention. Scales for each token are written: a row's largest magnitude over the type's.
  /// Other scales are only read.
  Output k_scale{};
  Output v_scale{};

  /// [positions, pairs], in k's type or f32. The first 2 * pairs columns of k and q are rotated.
  /// They become NaN at a position that the tables lack.
  Input rotary_cos{};
  Input rotary_sin{};
  bool rotary_interleaved = false;  ///< Pairs neighbouring columns, instead of the two halves.
  Input
      positions{};  ///< Like `slots`. By default, a token's position is its place in its sequence.
  Input q{};  ///< Optional: [batch, queries, heads, head size]. Query i turns as new token i does.
  Output q_out{};  ///< It must not overlap q.
};

/// Enqueues one kernel. A token whose slot, offsets, length or page is out of range is not written.
/// A call without tokens only loads the kernel, which goes by the types of k and the cache alone.
ATTNJIT_EXPORT void append_kv(const Append& call, Stream stream = nullptr);

/// Inclusive bounds. The default is every length.
struct LengthRange {
  std::int64_t min_queries = 0;
  std::int64_t max_queries = std::numeric_limits<std::int64_t>::max();
  std::int64_t min_keys = 0;
  std::int64_t max_keys = std::numeric_limits<std::int64_t>::max();

  bool operator==(const LengthRange&) const = default;
};

/// Loads every kernel that `forward` needs for calls with these features, at these lengths and with
/// any batch size, head count and scale. Such calls then never compile or touch the disk, if their
/// matrices are aligned to 16 bytes just when this call's are. Data pointers may be null, and
/// outputs may be left out.
ATTNJIT_EXPORT void prepare(const Attention& call, const LengthRange& lengths = {},
                            Stream stream = nullptr);

/// Likewise for `backward`, whichever gradients it is asked for.
ATTNJIT_EXPORT void prepare_backward(const Attention& call, const LengthRange& lengths = {},
                                     Stream stream = nullptr);

/// Likewise for `jvp` and for `double_backward`, if the tangents are aligned as the matrices are.
/// Each loads only its own call's kernels.
ATTNJIT_EXPORT void prepare_jvp(const Attention& call, const LengthRange& lengths = {},
                                Stream stream = nullptr);
ATTNJIT_EXPORT void prepare_double_backward(const Attention& call, const LengthRange& lengths = {},
                                            Stream stream = nullptr);

/// The first family that has no reason to decline a kernel writes it.
struct FamilyReasons {
  std::string family;
  std::vector<std::string> reasons;
};

struct Explanation {
  std::string family;
  std::string architecture;
  std::string schedule;  ///< In the form that Attention::schedule takes.
  int threads = 0;       ///< Per block.
  int registers = 0;     ///< Per thread at launch; warpgroups then trade them.
  int shared_bytes = 0;  ///< Per block.
  int spilled_bytes = 0;
  std::vector<std::string> warnings;    ///< About lost speed, or an option without effect.
  std::string kernel;                   ///< Its name, as a profiler shows it.
  std::vector<std::string> inputs;      ///< What dispatch was given, a line for each.
  std::vector<FamilyReasons> families;  ///< In order of priority.
  std::string schedule_source;          ///< "caller", "tuning", "table" or "default".
};

/// Describes the main kernel that `forward` would launch, compiling it if need be. Data pointers
/// may be null, and outputs may be left out.
ATTNJIT_EXPORT Explanation explain(const Attention& call, Stream stream = nullptr);

/// Likewise for the main kernels of a `backward` that is asked for every gradient.
ATTNJIT_EXPORT std::vector<Explanation> explain_backward(const Attention& call,
                                                         Stream stream = nullptr);

/// Likewise for `jvp` and for `double_backward`.
ATTNJIT_EXPORT Explanation explain_jvp(const Attention& call, Stream stream = nullptr);
ATTNJIT_EXPORT std::vector<Explanation> explain_double_backward(const Attention& call,
                                                                Stream stream = nullptr);

}  // namespace attnjit
