// Loads and stores. Shared memory is addressed by 32-bit offsets.
#pragma once

#include "core/base.cuh"

namespace attnjit::kernel::ptx {

DEVICE u32 dynamic_shared_memory() {
  extern __shared__ __align__(1024) char shared_memory[];
  return __cvta_generic_to_shared(shared_memory);
}

DEVICE u32 load_shared(u32 address) {
  u32 word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

DEVICE void load_shared(float& first, float& second, u32 address) {
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];"
               : "=f"(first), "=f"(second)
               : "r"(address)
               : "memory");
}

DEVICE void load_shared(u32 (&words)[2], u32 address) {
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
               : "=r"(words[0]), "=r"(words[1])
               : "r"(address)
               : "memory");
}

DEVICE void load_shared(u32 (&words)[4], u32 address) {
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

DEVICE void store_shared(u32 address, const u32 (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

DEVICE void store_shared(u32 address, u32 word) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
}

DEVICE void store_shared(u32 address, float first, float second) {
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(first), "f"(second)
               : "memory");
}

// Four at a time.
DEVICE void load_shared_floats(float* values, u32 address) {
  u32 words[4];
  load_shared(words, address);
  UNROLL for (int i = 0; i < 4; ++i) values[i] = __uint_as_float(words[i]);
}

DEVICE void store_shared_floats(u32 address, const float* values) {
  u32 words[4];
  UNROLL for (int i = 0; i < 4; ++i) words[i] = __float_as_uint(values[i]);
  store_shared(address, words);
}

// In these three, lane l gives the address of row l % 8 of the 8x8 matrix l / 8.
DEVICE void load_matrices(u32 (&words)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

DEVICE void load_transposed_matrices(u32 (&words)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

DEVICE void store_matrices(u32 address, const u32 (&words)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// Given a branch instead of a predicate, the compiler works out each address anew inside it.
DEVICE void store_global_if(bool condition, void* address, const u32 (&words)[4]) {
  asm volatile(
      "{\n"
      ".reg .pred wanted;\n"
      "setp.ne.b32 wanted, %0, 0;\n"
      "@wanted st.global.v4.b32 [%1], {%2, %3, %4, %5};\n"
      "}" ::"r"(int(condition)),
      "l"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

// A use of the registers that never runs, since no grid has a second row. Without one after a
// loop, ptxas 13.0 can overwrite a wgmma's operand that the loop's next round still needs.
DEVICE void keep_alive(const u32 (&words)[4]) { store_global_if(blockIdx.y != 0, nullptr, words); }

// For memory that no kernel writes meanwhile, so the compiler may merge and move the loads.
template <int kBytes>
DEVICE auto load_constant(const char* address) {
  if constexpr (kBytes == 8) {
    u64 bits;
    asm("ld.global.nc.u64 %0, [%1];" : "=l"(bits) : "l"(address));
    return bits;
  } else {
    u32 bits;
    if (kBytes == 1) asm("ld.global.nc.u8 %0, [%1];" : "=r"(bits) : "l"(address));
    if (kBytes == 2) asm("ld.global.nc.u16 %0, [%1];" : "=r"(bits) : "l"(address));
    if (kBytes == 4) asm("ld.global.nc.u32 %0, [%1];" : "=r"(bits) : "l"(address));
    return bits;
  }
}

DEVICE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Returns the old value.
DEVICE u32 add_shared(u32* word, u32 value) {
  asm volatile("atom.shared.add.u32 %0, [%1], %0;"
               : "+r"(value)
               : "r"(u32(__cvta_generic_to_shared(word)))
               : "memory");
  return value;
}

}  // namespace attnjit::kernel::ptx
