// Attention from C, out of a warmed cache. Without a GPU, set ATTNJIT_EMULATE=sm_90a.
//
//   attnjit warm examples/manifests/llama.json -o kernels
//   example_serve kernels
//
// One query attends to a growing sequence. All keys are equal and value j is j, so each result is
// the mean of the positions so far.

#include <attnjit/attnjit.h>
#include <stdio.h>
#include <stdlib.h>

enum { kLongest = 200, kHeadSize = 64 };

typedef union {
  float value;
  uint32_t bits;
} Float;

// Exact for whole numbers up to 256.
static uint16_t to_bf16(float value) { return (uint16_t)((Float){.value = value}.bits >> 16); }
static float from_bf16(uint16_t bits) { return (Float){.bits = (uint32_t)bits << 16}.value; }

static void check(attnjit_status status) {
  if (status == ATTNJIT_OK) return;
  fputs(attnjit_last_error(), stderr);
  fputs("\n", stderr);
  exit(status);
}

static attnjit_tensor bf16_tensor(const attnjit_buffer* buffer, const int64_t sizes[4]) {
  return (attnjit_tensor){attnjit_buffer_data(buffer), ATTNJIT_BF16, 4, sizes, NULL};
}

int main(int argc, char** argv) {
  if (argc > 1) {
    const char* const shipped[] = {argv[1], NULL};
    const attnjit_cache_settings settings = {
        .struct_size = sizeof settings, .read_only = shipped, .compile = ATTNJIT_COMPILE_OFF};
    check(attnjit_configure_cache(&settings));
  }

  static uint16_t host[kLongest][kHeadSize];
  attnjit_buffer *zeros = NULL, *values = NULL, *out = NULL;
  check(attnjit_buffer_create(host, sizeof host, &zeros));
  for (int row = 0; row < kLongest; ++row) {
    for (int column = 0; column < kHeadSize; ++column) host[row][column] = to_bf16((float)row);
  }
  check(attnjit_buffer_create(host, sizeof host, &values));
  check(attnjit_buffer_create(NULL, sizeof host[0], &out));

  const int64_t one_row[] = {1, 1, 1, kHeadSize};  // batch, length, heads, head size
  for (int keys = 2; keys <= kLongest; keys *= 10) {
    const int64_t rows[] = {1, keys, 1, kHeadSize};
    const attnjit_attention call = {.struct_size = sizeof call,
                                    .q = bf16_tensor(zeros, one_row),
                                    .k = bf16_tensor(zeros, rows),
                                    .v = bf16_tensor(values, rows),
                                    .out = bf16_tensor(out, one_row),
                                    .causal = ATTNJIT_CAUSAL_BOTTOM_RIGHT};
    check(attnjit_forward(&call, NULL));
    check(attnjit_buffer_copy_to(out, host[0]));
    printf("%d keys: %g\n", keys, from_bf16(host[0][0]));
  }

  attnjit_buffer_destroy(zeros);
  attnjit_buffer_destroy(values);
  attnjit_buffer_destroy(out);
}
