// A paged decode loop from one CUDA graph and a warmed cache. It needs a GPU.
//
//   attnjit warm examples/manifests/llama.json -o kernels
//   example_decode kernels
//
// Each step adds a token to every sequence, and replays the graph. All keys are zero, and value j
// of sequence s is s + j, so each result is s plus the mean of the positions so far.

#include <attnjit/attnjit.h>
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

enum { kSequences = 3, kHeads = 8, kHeadSize = 128, kPageSize = 16, kPages = 13, kSteps = 201 };
enum { kPoolPages = kSequences * kPages, kRowBytes = 2 * kHeadSize };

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

// The graph holds addresses only. Lengths and pages are read on the device, in each replay.
static CUgraphExec capture(attnjit_attention call, CUstream stream) {
  check(attnjit_workspace_bytes(&call, NULL, &call.workspace_bytes));
  call.workspace = (void*)zeros(call.workspace_bytes, stream);
  check(attnjit_prepare(&call, &(attnjit_length_range){.max_queries = 1}, stream));

  CUgraph graph = NULL;
  CUgraphExec replay = NULL;
  cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  check(attnjit_forward(&call, stream));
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

  static uint16_t results[kSequences][kHeads][kHeadSize];
  const int64_t rows[] = {kSequences, 1, kHeads, kHeadSize};
  const int64_t pool[] = {kPoolPages, kPageSize, 1, kHeadSize};  // all heads share one key head
  const int64_t table[] = {kSequences, kPages};
  const size_t page_bytes = (size_t)kPageSize * kRowBytes;
  const CUdeviceptr values = zeros(kPoolPages * page_bytes, stream);
  const CUdeviceptr pages = zeros(sizeof(int32_t) * kPoolPages, stream);
  const CUdeviceptr lengths = zeros(sizeof(int32_t) * kSequences, stream);
  const CUdeviceptr out = zeros(sizeof results, stream);
  CUgraphExec step = capture(
      (attnjit_attention){
          .struct_size = sizeof(attnjit_attention),
          .q = tensor(zeros(sizeof results, stream), ATTNJIT_BF16, 4, rows),
          .k = tensor(zeros(kPoolPages * page_bytes, stream), ATTNJIT_BF16, 4, pool),
          .v = tensor(values, ATTNJIT_BF16, 4, pool),
          .out = tensor(out, ATTNJIT_BF16, 4, rows),
          .kv_lengths = tensor(lengths, ATTNJIT_I32, 1, table),
          .page_table = tensor(pages, ATTNJIT_I32, 2, table),
          .causal = ATTNJIT_CAUSAL_BOTTOM_RIGHT},
      stream);

  unsigned free_pages = kPoolPages;
  size_t last_page[kSequences];
  for (int token = 0; token < kSteps; ++token) {
    for (int s = 0; s < kSequences; ++s) {
      if (token % kPageSize == 0) {
        last_page[s] = --free_pages;
        const CUdeviceptr entry = pages + sizeof(int32_t) * (s * kPages + token / kPageSize);
        cuda(cuMemsetD32Async(entry, free_pages, 1, stream));
      }
      const CUdeviceptr row = values + (last_page[s] * kPageSize + token % kPageSize) * kRowBytes;
      cuda(cuMemsetD16Async(row, to_bf16(s + token), kHeadSize, stream));
    }
    cuda(cuMemsetD32Async(lengths, token + 1, kSequences, stream));
    cuda(cuGraphLaunch(step, stream));
    if (token % 100 != 0) continue;
    cuda(cuMemcpyDtoHAsync(results, out, sizeof results, stream));
    cuda(cuStreamSynchronize(stream));
    printf("%d keys:", token + 1);
    for (int s = 0; s < kSequences; ++s) printf(" %g", from_bf16(results[s][kHeads - 1][0]));
    printf("\n");
  }
  cuda(cuDevicePrimaryCtxRelease(0));
}
