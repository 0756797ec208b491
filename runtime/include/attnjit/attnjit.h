// attnjit from C99, and from any language that can call it. Link attnjit_c.
//
// Each function and field is that of the same name in attnjit.hpp, custom.hpp, cache.hpp,
// tuning.hpp and neighbourhood.hpp, which document them. Zero or NULL always means absent, or the
// default.
//
// A struct that starts with `struct_size` may grow at its end. Set that to its sizeof and clear the
// rest, as `attnjit_attention call = {.struct_size = sizeof call};` does. A compiled program then
// runs with every later release. Other structs never change.
#ifndef ATTNJIT_ATTNJIT_H
#define ATTNJIT_ATTNJIT_H

// NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "attnjit/export.hpp"

#ifdef __cplusplus
extern "C" {
#endif

/// A cudaStream_t or a CUstream.
typedef struct CUstream_st* attnjit_stream;

typedef int32_t attnjit_status;
enum {
  ATTNJIT_OK = 0,
  ATTNJIT_FAILED = 1,  ///< For any cause but those below.
  ATTNJIT_BAD_INPUT = 2,
  ATTNJIT_NOT_CACHED = 3,  ///< No cache holds the kernel, and it cannot be compiled.
  ATTNJIT_OUT_OF_HOST_MEMORY = 4,
  ATTNJIT_STOPPED = 5  ///< By the progress function.
};

/// The message of this thread's last failure, which lasts until its next one. Never NULL.
ATTNJIT_EXPORT const char* attnjit_last_error(void);

/// Such as "0.1.0".
ATTNJIT_EXPORT const char* attnjit_version(void);

/// For the text that a function puts in `*json`, which is NULL after a failure.
ATTNJIT_EXPORT void attnjit_free(char* json);

enum {
  ATTNJIT_F16 = 1,
  ATTNJIT_BF16,
  ATTNJIT_F32,
  ATTNJIT_BOOL,
  ATTNJIT_I32,
  ATTNJIT_I64,
  ATTNJIT_E4M3,
  ATTNJIT_I8,
  ATTNJIT_E5M2
};
enum { ATTNJIT_CAUSAL_TOP_LEFT = 1, ATTNJIT_CAUSAL_BOTTOM_RIGHT };

typedef struct attnjit_tensor {
  const void* data;  ///< Device memory, which is written to if the tensor is an output.
  int32_t dtype;
  int32_t rank;
  const int64_t* sizes;
  const int64_t* strides;  ///< In elements; NULL for a contiguous tensor.
} attnjit_tensor;

typedef struct attnjit_optional_float {
  bool given;
  float value;
} attnjit_optional_float;

typedef struct attnjit_optional_count {
  bool given;
  uint64_t value;
} attnjit_optional_count;

typedef struct attnjit_window {
  bool given;
  int64_t left;  ///< -1 is no bound.
  int64_t right;
} attnjit_window;

typedef struct attnjit_block_lists {
  size_t struct_size;
  attnjit_tensor mask_block_cnt, mask_block_idx, full_block_cnt, full_block_idx;
  int64_t query_block, key_block;
} attnjit_block_lists;

typedef struct attnjit_named_tensor {
  const char* name;
  attnjit_tensor tensor;
} attnjit_named_tensor;

typedef struct attnjit_named_scalar {
  const char* name;
  int32_t dtype;  ///< ATTNJIT_I32 or ATTNJIT_F32.
  double value;
} attnjit_named_scalar;

typedef struct attnjit_functions {
  size_t struct_size;
  const char* mask;
  const char* score;
  const attnjit_named_tensor* tensors;
  size_t tensor_count;
  const attnjit_named_scalar* scalars;
  size_t scalar_count;
} attnjit_functions;

typedef struct attnjit_attention {
  size_t struct_size;
  attnjit_tensor q, k, v, out, lse, statistics;
  attnjit_tensor q_starts, kv_starts, kv_lengths;
  attnjit_tensor mask, key_mask, bias, alibi_slopes, sinks, dropout_state;
  attnjit_window window;
  attnjit_optional_float scale, softcap, masked_score;
  int32_t causal;
  float dropout_rate;
  bool tf32;
  uint64_t dropout_seed, dropout_offset;
  void* workspace;
  size_t workspace_bytes;
  const char* family;
  const char* schedule;
  const attnjit_block_lists* blocks;
  const attnjit_functions* functions;
  attnjit_tensor page_table, k_scale, v_scale;
  bool batch_invariant;
  int32_t splits;
  int64_t diagonal;
  int64_t sm_margin;
  attnjit_tensor mask_summary;
  bool reuse_plan;
  attnjit_tensor key_indices;
  attnjit_tensor q_scale;
  bool eight_bit;
} attnjit_attention;

typedef struct attnjit_gradients {
  size_t struct_size;
  attnjit_tensor out, lse, q, k, v, bias, sinks;
  const attnjit_named_tensor* tensors;
  size_t tensor_count;
} attnjit_gradients;

typedef struct attnjit_tangents {
  size_t struct_size;
  attnjit_tensor q, k, v, bias, sinks, out, lse;
} attnjit_tangents;

typedef struct attnjit_append {
  size_t struct_size;
  attnjit_tensor k, v, k_cache, v_cache;
  attnjit_tensor slots, page_table, kv_lengths, q_starts;
  attnjit_tensor k_scale, v_scale;
  attnjit_tensor rotary_cos, rotary_sin;
  bool rotary_interleaved;
  attnjit_tensor positions, q, q_out;
} attnjit_append;

typedef struct attnjit_partial {
  attnjit_tensor out, lse;
} attnjit_partial;

/// Inclusive bounds; a maximum of zero is no bound.
typedef struct attnjit_length_range {
  int64_t min_queries, max_queries, min_keys, max_keys;
} attnjit_length_range;

ATTNJIT_EXPORT attnjit_status attnjit_forward(const attnjit_attention* call, attnjit_stream stream);
ATTNJIT_EXPORT attnjit_status attnjit_backward(const attnjit_attention* call,
                                               const attnjit_gradients* gradients,
                                               attnjit_stream stream);

ATTNJIT_EXPORT attnjit_status attnjit_jvp(const attnjit_attention* call,
                                          const attnjit_tangents* tangents, attnjit_stream stream);
ATTNJIT_EXPORT attnjit_status attnjit_double_backward(const attnjit_attention* call,
                                                      const attnjit_tangents* tangents,
                                                      const attnjit_gradients* gradients,
                                                      attnjit_stream stream);

/// For the forward and the backward, or with NULL gradients for the forward alone.
ATTNJIT_EXPORT attnjit_status attnjit_workspace_bytes(const attnjit_attention* call,
                                                      const attnjit_gradients* gradients,
                                                      size_t* bytes);
ATTNJIT_EXPORT attnjit_status attnjit_jvp_workspace_bytes(const attnjit_attention* call,
                                                          const attnjit_tangents* tangents,
                                                          size_t* bytes);
ATTNJIT_EXPORT attnjit_status attnjit_double_backward_workspace_bytes(
    const attnjit_attention* call, const attnjit_tangents* tangents,
    const attnjit_gradients* gradients, size_t* bytes);
ATTNJIT_EXPORT attnjit_status attnjit_mask_summary_bytes(const attnjit_attention* call,
                                                         size_t* bytes);

ATTNJIT_EXPORT attnjit_status attnjit_check_sequences(const attnjit_attention* call,
                                                      attnjit_stream stream);
ATTNJIT_EXPORT attnjit_status attnjit_check_blocks(const attnjit_attention* call,
                                                   attnjit_stream stream);

enum { ATTNJIT_EVERY_SCORE = 0, ATTNJIT_FIVE_POINTS };

ATTNJIT_EXPORT attnjit_status attnjit_build_blocks(const attnjit_functions* functions,
                                                   int64_t queries, int64_t keys,
                                                   const attnjit_block_lists* lists,
                                                   int32_t sampling, attnjit_stream stream);
ATTNJIT_EXPORT attnjit_status attnjit_dropout_mask(const attnjit_attention* call,
                                                   const attnjit_tensor* keep,
                                                   attnjit_stream stream);
ATTNJIT_EXPORT attnjit_status attnjit_advance_dropout(const attnjit_tensor* state,
                                                      attnjit_stream stream);
ATTNJIT_EXPORT attnjit_status attnjit_merge(const attnjit_partial* parts, size_t count,
                                            const attnjit_tensor* out, const attnjit_tensor* lse,
                                            attnjit_stream stream);
ATTNJIT_EXPORT attnjit_status attnjit_append_kv(const attnjit_append* call, attnjit_stream stream);

ATTNJIT_EXPORT attnjit_status attnjit_prepare(const attnjit_attention* call,
                                              const attnjit_length_range* lengths,
                                              attnjit_stream stream);
ATTNJIT_EXPORT attnjit_status attnjit_prepare_backward(const attnjit_attention* call,
                                                       const attnjit_length_range* lengths,
                                                       attnjit_stream stream);
ATTNJIT_EXPORT attnjit_status attnjit_prepare_jvp(const attnjit_attention* call,
                                                  const attnjit_length_range* lengths,
                                                  attnjit_stream stream);
ATTNJIT_EXPORT attnjit_status attnjit_prepare_double_backward(const attnjit_attention* call,
                                                              const attnjit_length_range* lengths,
                                                              attnjit_stream stream);

/// These give their results in JSON, with the names that C++ has. `json` may be NULL.
ATTNJIT_EXPORT attnjit_status attnjit_explain(const attnjit_attention* call, attnjit_stream stream,
                                              char** json);
ATTNJIT_EXPORT attnjit_status attnjit_explain_backward(const attnjit_attention* call,
                                                       attnjit_stream stream, char** json);
ATTNJIT_EXPORT attnjit_status attnjit_explain_jvp(const attnjit_attention* call,
                                                  attnjit_stream stream, char** json);
ATTNJIT_EXPORT attnjit_status attnjit_explain_double_backward(const attnjit_attention* call,
                                                              attnjit_stream stream, char** json);
ATTNJIT_EXPORT attnjit_status attnjit_draw_mask(const attnjit_attention* call, int64_t batch,
                                                int64_t head, attnjit_stream stream, char** json);

/// Gets a line for each step, on the calling thread. Returning true stops the run.
typedef struct attnjit_progress {
  bool (*function)(const char* line, void* context);
  void* context;
} attnjit_progress;

typedef struct attnjit_tuning_options {
  size_t struct_size;
  bool backward, dry_run;
  const char* architecture;
  const char* file;
  attnjit_progress progress;
} attnjit_tuning_options;

ATTNJIT_EXPORT attnjit_status attnjit_tune(const attnjit_attention* call,
                                           const attnjit_tuning_options* options, char** json);
ATTNJIT_EXPORT attnjit_status attnjit_tune_manifest(const char* manifest,
                                                    const attnjit_tuning_options* options,
                                                    char** json);

enum { ATTNJIT_COMPILE_ON = 1, ATTNJIT_COMPILE_OFF };

typedef struct attnjit_cache_settings {
  size_t struct_size;
  const char* directory;
  const char* const* read_only;  ///< The list ends with NULL.
  attnjit_optional_count max_bytes;
  int32_t compile;
  const char* record;
} attnjit_cache_settings;

typedef struct attnjit_warm_options {
  size_t struct_size;
  const char* const* architectures;  ///< The list ends with NULL.
  const char* directory;
  bool backward, dry_run;
  int32_t jobs;
  attnjit_progress progress;
  int32_t jvp, double_backward;  ///< True or false. Bools would leave padding at the end.
} attnjit_warm_options;

typedef struct attnjit_prune_options {
  size_t struct_size;
  const char* directory;
  bool damaged;
  attnjit_optional_count max_bytes, max_age_seconds;
} attnjit_prune_options;

ATTNJIT_EXPORT attnjit_status attnjit_configure_cache(const attnjit_cache_settings* settings);
ATTNJIT_EXPORT attnjit_status attnjit_warm(const char* manifest,
                                           const attnjit_warm_options* options, char** json);
ATTNJIT_EXPORT attnjit_status attnjit_list_cache(const char* directory, char** json);
ATTNJIT_EXPORT attnjit_status attnjit_prune_cache(const attnjit_prune_options* options,
                                                  char** json);
ATTNJIT_EXPORT attnjit_status attnjit_clear_cache(const char* directory, char** json);

/// With fewer than three axes, the arrays end in zeros.
typedef struct attnjit_neighbourhood {
  size_t struct_size;
  int64_t grid[3], window[3], tile[3], step[3];
  int64_t text_before, text_after;
} attnjit_neighbourhood;

/// `order` is host memory for `count` numbers, one for each token.
ATTNJIT_EXPORT attnjit_status attnjit_token_order(const attnjit_neighbourhood* sizes,
                                                  int64_t* order, size_t count);

/// Owns a call's `blocks` and `functions`, with the lists where an attnjit_buffer would be. It
/// must outlast the kernels that read them.
typedef struct attnjit_neighbourhood_mask attnjit_neighbourhood_mask;
ATTNJIT_EXPORT attnjit_status attnjit_neighbourhood_mask_create(const attnjit_neighbourhood* sizes,
                                                                int64_t query_block,
                                                                int64_t key_block,
                                                                attnjit_neighbourhood_mask** mask);
ATTNJIT_EXPORT const attnjit_block_lists* attnjit_neighbourhood_mask_blocks(
    const attnjit_neighbourhood_mask* mask);
ATTNJIT_EXPORT const attnjit_functions* attnjit_neighbourhood_mask_functions(
    const attnjit_neighbourhood_mask* mask);
ATTNJIT_EXPORT void attnjit_neighbourhood_mask_destroy(attnjit_neighbourhood_mask* mask);

/// As DeviceBuffer, for programs that have no CUDA code of their own. `host` may be NULL.
typedef struct attnjit_buffer attnjit_buffer;
ATTNJIT_EXPORT attnjit_status attnjit_buffer_create(const void* host, size_t bytes,
                                                    attnjit_buffer** buffer);
ATTNJIT_EXPORT void* attnjit_buffer_data(const attnjit_buffer* buffer);
ATTNJIT_EXPORT attnjit_status attnjit_buffer_copy_to(const attnjit_buffer* buffer, void* host);
ATTNJIT_EXPORT void attnjit_buffer_destroy(attnjit_buffer* buffer);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,readability-identifier-naming)

#endif  // ATTNJIT_ATTNJIT_H
