// The C interface. It uses only the public C++ one, and lets no exception through.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <new>

#include "attnjit/device_buffer.hpp"
#include "runtime/api/reports.hpp"
#include "runtime/c/neighbourhood.hpp"
#include "runtime/c/structs.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): its name is C's
struct attnjit_buffer {
  attnjit::DeviceBuffer memory;
};

namespace {

using namespace attnjit;
using namespace attnjit::c;

// Of a fixed size, so that keeping a message cannot fail.
thread_local std::array<char, 4096> last_message{};

attnjit_status fail(attnjit_status status, const char* message) {
  std::strncpy(last_message.data(), message, last_message.size() - 1);
  return status;
}

template <class Action>
attnjit_status guarded(Action action) noexcept {
  try {
    action();
    return ATTNJIT_OK;
  } catch (const std::invalid_argument& error) {
    return fail(ATTNJIT_BAD_INPUT, error.what());
  } catch (const NotCached& error) {
    return fail(ATTNJIT_NOT_CACHED, error.what());
  } catch (const Stopped& error) {
    return fail(ATTNJIT_STOPPED, error.what());
  } catch (const std::bad_alloc&) {
    return fail(ATTNJIT_OUT_OF_HOST_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return fail(ATTNJIT_FAILED, error.what());
  } catch (...) {
    return fail(ATTNJIT_FAILED, "an unknown exception");
  }
}

template <class Action>
attnjit_status reported(char** json, Action action) {
  if (json != nullptr) *json = nullptr;
  return guarded([&] {
    const auto result = action();
    if (json == nullptr) return;
    *json = strdup(runtime::json_text(runtime::report_of(result)).c_str());
    if (*json == nullptr) throw std::bad_alloc();
  });
}

}  // namespace

const char* attnjit_last_error() { return last_message.data(); }
const char* attnjit_version() { return ATTNJIT_VERSION; }
void attnjit_free(char* json) { std::free(json); }

attnjit_status attnjit_forward(const attnjit_attention* call, attnjit_stream stream) {
  return guarded([&] { forward(from_c(call), stream); });
}

attnjit_status attnjit_backward(const attnjit_attention* call, const attnjit_gradients* gradients,
                                attnjit_stream stream) {
  return guarded([&] { backward(from_c(call), from_c(gradients), stream); });
}

attnjit_status attnjit_jvp(const attnjit_attention* call, const attnjit_tangents* tangents,
                           attnjit_stream stream) {
  return guarded([&] { jvp(from_c(call), from_c(tangents), stream); });
}

attnjit_status attnjit_double_backward(const attnjit_attention* call,
                                       const attnjit_tangents* tangents,
                                       const attnjit_gradients* gradients, attnjit_stream stream) {
  return guarded(
      [&] { double_backward(from_c(call), from_c(tangents), from_c(gradients), stream); });
}

attnjit_status attnjit_workspace_bytes(const attnjit_attention* call,
                                       const attnjit_gradients* gradients, size_t* bytes) {
  return guarded([&] {
    *required("bytes", bytes) = gradients != nullptr
                                    ? workspace_bytes(from_c(call), from_c(gradients))
                                    : workspace_bytes(from_c(call));
  });
}

attnjit_status attnjit_jvp_workspace_bytes(const attnjit_attention* call,
                                           const attnjit_tangents* tangents, size_t* bytes) {
  return guarded(
      [&] { *required("bytes", bytes) = jvp_workspace_bytes(from_c(call), from_c(tangents)); });
}

attnjit_status attnjit_double_backward_workspace_bytes(const attnjit_attention* call,
                                                       const attnjit_tangents* tangents,
                                                       const attnjit_gradients* gradients,
                                                       size_t* bytes) {
  return guarded([&] {
    *required("bytes", bytes) =
        double_backward_workspace_bytes(from_c(call), from_c(tangents), from_c(gradients));
  });
}

attnjit_status attnjit_mask_summary_bytes(const attnjit_attention* call, size_t* bytes) {
  return guarded([&] { *required("bytes", bytes) = mask_summary_bytes(from_c(call)); });
}

attnjit_status attnjit_check_sequences(const attnjit_attention* call, attnjit_stream stream) {
  return guarded([&] { check_sequences(from_c(call), stream); });
}

attnjit_status attnjit_check_blocks(const attnjit_attention* call, attnjit_stream stream) {
  return guarded([&] { check_blocks(from_c(call), stream); });
}

attnjit_status attnjit_build_blocks(const attnjit_functions* functions, int64_t queries,
                                    int64_t keys, const attnjit_block_lists* lists,
                                    int32_t sampling, attnjit_stream stream) {
  static_assert(static_cast<int>(Sampling::five_points) == ATTNJIT_FIVE_POINTS);
  return guarded([&] {
    build_blocks(from_c(required("functions", functions)), queries, keys,
                 output_lists_of(required("lists", lists)), static_cast<Sampling>(sampling),
                 stream);
  });
}

attnjit_status attnjit_draw_mask(const attnjit_attention* call, int64_t batch, int64_t head,
                                 attnjit_stream stream, char** json) {
  return reported(json, [&] { return draw_mask(from_c(call), batch, head, stream); });
}

attnjit_status attnjit_dropout_mask(const attnjit_attention* call, const attnjit_tensor* keep,
                                    attnjit_stream stream) {
  return guarded(
      [&] { dropout_mask(from_c(call), output_of("keep", *required("keep", keep)), stream); });
}

attnjit_status attnjit_advance_dropout(const attnjit_tensor* state, attnjit_stream stream) {
  return guarded([&] { advance_dropout(output_of("state", *required("state", state)), stream); });
}

attnjit_status attnjit_merge(const attnjit_partial* parts, size_t count, const attnjit_tensor* out,
                             const attnjit_tensor* lse, attnjit_stream stream) {
  return guarded([&] {
    std::vector<Partial> views;
    for (const attnjit_partial& part : std::span(required("parts", parts), count))
      views.push_back({input_of("a part's out", part.out), input_of("a part's lse", part.lse)});
    merge(views, output_of("out", *required("out", out)),
          lse != nullptr ? output_of("lse", *lse) : Output(), stream);
  });
}

attnjit_status attnjit_append_kv(const attnjit_append* call, attnjit_stream stream) {
  return guarded([&] { append_kv(from_c(call), stream); });
}

attnjit_status attnjit_prepare(const attnjit_attention* call, const attnjit_length_range* lengths,
                               attnjit_stream stream) {
  return guarded([&] { prepare(from_c(call), from_c(lengths), stream); });
}

attnjit_status attnjit_prepare_backward(const attnjit_attention* call,
                                        const attnjit_length_range* lengths,
                                        attnjit_stream stream) {
  return guarded([&] { prepare_backward(from_c(call), from_c(lengths), stream); });
}

attnjit_status attnjit_prepare_jvp(const attnjit_attention* call,
                                   const attnjit_length_range* lengths, attnjit_stream stream) {
  return guarded([&] { prepare_jvp(from_c(call), from_c(lengths), stream); });
}

attnjit_status attnjit_prepare_double_backward(const attnjit_attention* call,
                                               const attnjit_length_range* lengths,
                                               attnjit_stream stream) {
  return guarded([&] { prepare_double_backward(from_c(call), from_c(lengths), stream); });
}

attnjit_status attnjit_explain(const attnjit_attention* call, attnjit_stream stream, char** json) {
  return reported(json, [&] { return explain(from_c(call), stream); });
}

attnjit_status attnjit_explain_backward(const attnjit_attention* call, attnjit_stream stream,
                                        char** json) {
  return reported(json, [&] { return explain_backward(from_c(call), stream); });
}

attnjit_status attnjit_explain_jvp(const attnjit_attention* call, attnjit_stream stream,
                                   char** json) {
  return reported(json, [&] { return explain_jvp(from_c(call), stream); });
}

attnjit_status attnjit_explain_double_backward(const attnjit_attention* call, attnjit_stream stream,
                                               char** json) {
  return reported(json, [&] { return explain_double_backward(from_c(call), stream); });
}

attnjit_status attnjit_tune(const attnjit_attention* call, const attnjit_tuning_options* options,
                            char** json) {
  return reported(json, [&] { return tune(from_c(call), from_c(options)); });
}

attnjit_status attnjit_tune_manifest(const char* manifest, const attnjit_tuning_options* options,
                                     char** json) {
  return reported(json,
                  [&] { return tune_manifest(required("manifest", manifest), from_c(options)); });
}

attnjit_status attnjit_configure_cache(const attnjit_cache_settings* settings) {
  return guarded([&] { configure_cache(from_c(settings)); });
}

attnjit_status attnjit_warm(const char* manifest, const attnjit_warm_options* options,
                            char** json) {
  return reported(json, [&] { return warm(required("manifest", manifest), from_c(options)); });
}

attnjit_status attnjit_list_cache(const char* directory, char** json) {
  return reported(json, [&] { return list_cache(or_empty(directory)); });
}

attnjit_status attnjit_prune_cache(const attnjit_prune_options* options, char** json) {
  return reported(json, [&] { return prune_cache(from_c(options)); });
}

attnjit_status attnjit_clear_cache(const char* directory, char** json) {
  return reported(json, [&] { return clear_cache(or_empty(directory)); });
}

attnjit_status attnjit_token_order(const attnjit_neighbourhood* sizes, int64_t* order,
                                   size_t count) {
  return guarded([&] {
    const std::vector<std::int64_t> found = token_order(from_c(sizes));
    if (count != found.size())
      runtime::refuse("count: expected {}, the tokens with the text, found {}", found.size(),
                      count);
    std::copy(found.begin(), found.end(), required("order", order));
  });
}

attnjit_status attnjit_neighbourhood_mask_create(const attnjit_neighbourhood* sizes,
                                                 int64_t query_block, int64_t key_block,
                                                 attnjit_neighbourhood_mask** mask) {
  return guarded([&] {
    *required("mask", mask) = nullptr;
    const BlockLists usual;
    *mask = new attnjit_neighbourhood_mask(
        neighbourhood_mask(from_c(sizes), query_block != 0 ? query_block : usual.query_block,
                           key_block != 0 ? key_block : usual.key_block));
  });
}

const attnjit_block_lists* attnjit_neighbourhood_mask_blocks(
    const attnjit_neighbourhood_mask* mask) {
  return mask != nullptr ? &mask->blocks : nullptr;
}

const attnjit_functions* attnjit_neighbourhood_mask_functions(
    const attnjit_neighbourhood_mask* mask) {
  return mask != nullptr ? &mask->functions : nullptr;
}

void attnjit_neighbourhood_mask_destroy(attnjit_neighbourhood_mask* mask) { delete mask; }

attnjit_status attnjit_buffer_create(const void* host, size_t bytes, attnjit_buffer** buffer) {
  return guarded([&] {
    *required("buffer", buffer) = nullptr;
    *buffer = host != nullptr ? new attnjit_buffer{DeviceBuffer(host, bytes)}
                              : new attnjit_buffer{DeviceBuffer(bytes)};
  });
}

void* attnjit_buffer_data(const attnjit_buffer* buffer) {
  return buffer != nullptr ? buffer->memory.data() : nullptr;
}

attnjit_status attnjit_buffer_copy_to(const attnjit_buffer* buffer, void* host) {
  return guarded([&] { required("buffer", buffer)->memory.copy_to(required("host", host)); });
}

void attnjit_buffer_destroy(attnjit_buffer* buffer) { delete buffer; }
