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
#define __cluster_dims__(...)
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0

#include <__clang_cuda_builtin_vars.h>

#pragma clang force_cuda_host_device begin
int min(int, int);
unsigned min(unsigned, unsigned);
int max(int, int);
unsigned max(unsigned, unsigned);
float fabsf(float), ceilf(float), floorf(float), truncf(float), rintf(float), roundf(float);
float expf(float), exp2f(float), expm1f(float), sqrtf(float), rsqrtf(float);
float logf(float), log2f(float), log10f(float), log1pf(float), erff(float), erfcf(float);
float sinf(float), cosf(float), tanf(float), asinf(float), acosf(float), atanf(float);
float sinhf(float), coshf(float), powf(float, float), fmodf(float, float);
float __expf(float), __logf(float), __sinf(float), __cosf(float);
long long __float2ll_rn(float);
int __popc(unsigned), __clz(int), __ffs(int);
unsigned __ballot_sync(unsigned, bool);
template <class T>
T atomicAdd(T*, T);
template <class T>
T atomicOr(T*, T);
template <class T>
T atomicExch(T*, T);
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
float __int_as_float(int);
int __float_as_int(float);
unsigned __umulhi(unsigned, unsigned), __funnelshift_r(unsigned, unsigned, unsigned);
unsigned long __cvta_generic_to_shared(const void*);
void* __cvta_shared_to_generic(unsigned long);
void __syncwarp();
int __syncthreads_or(int);
bool __all_sync(unsigned, bool);
bool __any_sync(unsigned, bool);
template <class T>
T __shfl_sync(unsigned, T, int);
template <class T>
T __shfl_xor_sync(unsigned, T, int);
#pragma clang force_cuda_host_device end
