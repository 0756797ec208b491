// What NVRTC declares by itself, so that clang-tidy can parse a kernel without a CUDA toolkit.
#pragma once
#pragma clang system_header

#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0

#include <__clang_cuda_builtin_vars.h>

#pragma clang force_cuda_host_device begin
int min(int, int);
unsigned min(unsigned, unsigned);
int max(int, int);
float fabsf(float);
float fmaf(float, float, float);
float fmaxf(float, float);
float fminf(float, float);
float __fadd_rd(float, float);
float __fadd_rn(float, float);
float __fmul_rn(float, float);
float __fmul_rz(float, float);
void* memcpy(void*, const void*, unsigned long);
float __uint_as_float(unsigned);
unsigned __float_as_uint(float);
unsigned __umulhi(unsigned, unsigned);
unsigned long __cvta_generic_to_shared(const void*);
void __syncwarp();
bool __all_sync(unsigned, bool);
bool __any_sync(unsigned, bool);
template <class T>
T __shfl_sync(unsigned, T, int);
template <class T>
T __shfl_xor_sync(unsigned, T, int);
#pragma clang force_cuda_host_device end
