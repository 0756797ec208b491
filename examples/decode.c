// An engine's loop, from one CUDA graph and a warmed cache. It needs a GPU.
//
//   attnjit warm examples/manifests/llama.json -o kernels
//   example_decode kernels
//
// Three requests arrive at different times. Each step packs chunks of their prompts with their
// decoded tokens, and replays the graph, which appends to a paged KV cache and attends to it. All
// keys are zero, and value j of request s is s + j, so the result at position p is s + p / 2.

#include <attnjit/attnjit.h>
#include <cuda.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

enum { kRequests = 3, kStepTokens = 64, kSteps = 6, kHeads = 8, kHeadSize = 128 };
enum { kPageSize = 16, kPagesEach = 12, kPoolPages = kRequests * kPagesEach };

static const int kArrivals[kRequests] = {0, 1, 3};
static const int kPrompts[kRequests] = {5, 150, 40};

// All that changes from step to step. The graph reads it on the device.
typedef struct {
  uint16_t values[kStepTokens][kHeadSize];  // of the new tokens; all heads share one key head
  int32_t q_starts[kRequests + 1];
  int32_t lengths[kRequests];  // with the new tokens
  int32_t pages[kRequests][kPagesEach];
} Step;

typedef union {
  float value;
  uint32_t bits;
} Float;

// Exact for whole numbers up to 256.
static uint16_t to_bf16(int value) { return (uint16_t)((Float){.value = (float)value}.bits >> 16); }
static float from_bf16(uint16_t bits) { return (Float){.bits = (uint32_t)bits << 16}.value; }

static void require(bool holds, const char* message) {
  if (holds) return;
  fputs(message, stderr);
  fputs("\n", stderr);
  exit(EXIT_FAILURE);
}

static void check(attnjit_status status) { require(status == ATTNJIT_OK, attnjit_last_error()); }

static void cuda(CUresult result) {
  const char* message = "the driver failed";
  if (result != CUDA_SUCCESS) cuGetErrorString(result, &message);
  require(result == CUDA_SUCCESS, message);
}

static CUdeviceptr zeros(size_t bytes, CUstream stream) {
  CUdeviceptr memory = 0;
  cuda(cuMemAlloc(&memory, bytes));
  cuda(cuMemsetD8Async(memory, 0, bytes, stream));
  return memory;
}

static attnjit_tensor tensor(CUdeviceptr data, int32_t dtype, int32_t rank, const int64_t* sizes) {
  return (attnjit_tensor){(const void*)data, dtype, rank, sizes, NULL};
}

// Gives each request that has arrived one token, or as much of its prompt as fits.
static void schedule(int time, Step* step, int* free_pages) {
  int row = 0;
  for (int s = 0; s < kRequests; ++s) {
    const int unread = kPrompts[s] - step->lengths[s];
    int count = time < kArrivals[s] ? 0 : unread > 0 ? unread : 1;
    for (; count > 0 && row < kStepTokens; --count, ++row) {
      const int position = step->lengths[s]++;
      if (position % kPageSize == 0) step->pages[s][position / kPageSize] = --*free_pages;
      for (int column = 0; column < kHeadSize; ++column) {
        step->values[row][column] = to_bf16(s + position);
      }
    }
    step->q_starts[s + 1] = row;
  }
}

// Records the two calls of a layer. `step` is a Step on the device.
static CUgraphExec capture(CUdeviceptr step, CUdeviceptr out, CUstream stream) {
  const int64_t rows[] = {1, kStepTokens, kHeads, kHeadSize};
  const int64_t new_rows[] = {1, kStepTokens, 1, kHeadSize};
  const int64_t pool[] = {kPoolPages, kPageSize, 1, kHeadSize};
  const int64_t table[] = {kRequests, kPagesEach};
  const int64_t offsets[] = {kRequests + 1};
  const size_t row_bytes = sizeof(uint16_t) * kHeadSize;
  const size_t pool_bytes = row_bytes * kPoolPages * kPageSize;

  const attnjit_append append = {
      .struct_size = sizeof append,
      .k = tensor(zeros(row_bytes * kStepTokens, stream), ATTNJIT_BF16, 4, new_rows),
      .v = tensor(step + offsetof(Step, values), ATTNJIT_BF16, 4, new_rows),
      .k_cache = tensor(zeros(pool_bytes, stream), ATTNJIT_BF16, 4, pool),
      .v_cache = tensor(zeros(pool_bytes, stream), ATTNJIT_BF16, 4, pool),
      .page_table = tensor(step + offsetof(Step, pages), ATTNJIT_I32, 2, table),
      .kv_lengths = tensor(step + offsetof(Step, lengths), ATTNJIT_I32, 1, table),
      .q_starts = tensor(step + offsetof(Step, q_starts), ATTNJIT_I32, 1, offsets)};
  attnjit_attention attend = {
      .struct_size = sizeof attend,
      .q = tensor(zeros(row_bytes * kStepTokens * kHeads, stream), ATTNJIT_BF16, 4, rows),
      .k = append.k_cache,
      .v = append.v_cache,
      .out = tensor(out, ATTNJIT_BF16, 4, rows),
      .q_starts = append.q_starts,
      .kv_lengths = append.kv_lengths,
      .page_table = append.page_table,
      .causal = ATTNJIT_CAUSAL_BOTTOM_RIGHT};
  check(attnjit_workspace_bytes(&attend, NULL, &attend.workspace_bytes));
  if (attend.workspace_bytes > 0) attend.workspace = (void*)zeros(attend.workspace_bytes, stream);

  // These load the kernels. The offsets are still zero, so nothing is appended.
  check(attnjit_append_kv(&append, stream));
  check(attnjit_prepare(&attend, &(attnjit_length_range){.max_queries = kStepTokens}, stream));

  CUgraph graph = NULL;
  CUgraphExec replay = NULL;
  cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  check(attnjit_append_kv(&append, stream));
  check(attnjit_forward(&attend, stream));
  cuda(cuStreamEndCapture(stream, &graph));
  cuda(cuGraphInstantiateWithFlags(&replay, graph, 0));
  cuda(cuGraphDestroy(graph));
  return replay;
}

int main(int argc, char** argv) {
  if (argc > 1) {
    const char* const shipped[] = {argv[1], NULL};
    const attnjit_cache_settings settings = {
        .struct_size = sizeof settings, .read_only = shipped, .compile = ATTNJIT_COMPILE_OFF};
    check(attnjit_configure_cache(&settings));
  }
  CUcontext context = NULL;
  CUstream stream = NULL;
  cuda(cuInit(0));
  cuda(cuDevicePrimaryCtxRetain(&context, 0));
  cuda(cuCtxSetCurrent(context));
  cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

  static Step step;
  static uint16_t results[kStepTokens][kHeads][kHeadSize];
  const CUdeviceptr step_on_device = zeros(sizeof step, stream);
  const CUdeviceptr out = zeros(sizeof results, stream);
  CUgraphExec replay = capture(step_on_device, out, stream);

  int free_pages = kPoolPages;
  for (int time = 0; time < kSteps; ++time) {
    schedule(time, &step, &free_pages);
    cuda(cuMemcpyHtoDAsync(step_on_device, &step, sizeof step, stream));
    cuda(cuGraphLaunch(replay, stream));
    cuda(cuMemcpyDtoHAsync(results, out, sizeof results, stream));
    cuda(cuStreamSynchronize(stream));

    // Each request's count of tokens, and its last one's result.
    printf("step %d:", time);
    for (int s = 0; s < kRequests; ++s) {
      const int end = step.q_starts[s + 1];
      const int count = end - step.q_starts[s];
      if (count > 0) printf(" %d to %g", count, from_bf16(results[end - 1][kHeads - 1][0]));
      if (count == 0) printf(" none");
      putchar(s + 1 < kRequests ? ',' : '\n');
    }
  }
  cuda(cuDevicePrimaryCtxRelease(0));
}
