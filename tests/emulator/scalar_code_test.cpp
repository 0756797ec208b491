// Users' functions are inlined into kernels, so the emulator must run ordinary scalar CUDA C++.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <climits>
#include <cmath>

#include "attnjit/device_buffer.hpp"
#include "runtime/cuda/device.hpp"
#include "tests/emulator/load_ptx.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing::scalar_code {
namespace {

using s64 = long long;
using u64 = unsigned long long;
using std::isfinite, std::isinf, std::isnan, std::max, std::min, std::signbit;

struct Operands {
  float x, y;
  double u, v;
  int i, j;
  s64 l, m;
};

constexpr const char* kPrelude = R"(
using s64 = long long;
using u64 = unsigned long long;
struct Operands { float x, y; double u, v; int i, j; s64 l, m; };
struct Pair { int first; double second; };
__constant__ int kConstants[4] = {1, -2, 3};
__device__ const char* const kWords[2] = {"ab", "cd"};
__noinline__ Pair swapped(Pair p) { return p.first < 0 ? p : Pair{p.second > 0, 1. * p.first}; }
__noinline__ double swapped_twice(Pair p) { return swapped(swapped(p)).second; }
)";

// Every pair of values of each type. The lanes of a warp differ, so they diverge.
std::vector<Operands> all_operands() {
  const std::array<double, 32> reals{0,      -0.,  1,     -1,    .5,    -.5,      1.5,       2.5,
                                     -2.5,   .1,   -.7,   .999,  3,     -7,       10.3,      87,
                                     -100,   700,  1e-5,  1e-20, 1e-40, -1e-310,  105616,    -3e9,
                                     0x1p31, 1e19, -1e30, 3e38,  1e300, INFINITY, -INFINITY, NAN};
  const std::array<s64, 16> integers{
      0,         1,         -1,   2,         3,       5,        -7,
      31,        100,       -140, 0x1000001, INT_MAX, -INT_MAX, 0x123456789abcdef,
      LLONG_MAX, -LLONG_MAX};
  std::vector<Operands> operands;
  for (std::size_t a = 0; a < reals.size(); ++a) {
    for (std::size_t b = 0; b < reals.size(); ++b) {
      const s64 l = integers[b % integers.size()];
      const s64 m = integers[a % integers.size()];
      operands.push_back(
          {float(reals[b]), float(reals[a]), reals[b], reals[a], int(l), int(m), l, m});
    }
  }
  return operands;
}

template <class Result>
struct Expression {
  const char* device;
  Result (*host)(const Operands&);
};

#define LIKE(device, ...)                                              \
  {                                                                    \
    device, [](const Operands& operands) -> Result {                   \
      [[maybe_unused]] const auto [x, y, u, v, i, j, l, m] = operands; \
      return __VA_ARGS__;                                              \
    }                                                                  \
  }
#define SAME(...) LIKE(#__VA_ARGS__, __VA_ARGS__)

bool lacks_emulator() {
  if (!runtime::driver().emulated) WARN("skipped: this tests the emulator");
  return !runtime::driver().emulated;
}

// Runs `body` in a thread t for each set of operands. `results` is copied there and back.
template <class Result>
void run_threads(const std::string& body, std::vector<Result>& results) {
  constexpr unsigned kThreads = 64;
  const runtime::ContextScope context;
  const std::vector<Operands> operands = all_operands();
  CUkernel kernel =
      compiled(fmt::format(R"({}
      extern "C" __global__ void test(const Operands* __restrict__ operands, {}* results) {{
        const int t = blockIdx.x * blockDim.x + threadIdx.x;
        const auto [x, y, u, v, i, j, l, m] = operands[t];
        {}
      }})",
                           kPrelude, std::is_integral_v<Result> ? "s64" : "double", body));
  const DeviceBuffer in(operands.data(), operands.size() * sizeof(Operands));
  const DeviceBuffer out(results.data(), results.size() * sizeof(Result));
  std::array addresses{in.data(), out.data()};
  std::array<void*, 2> arguments{addresses.data(), &addresses[1]};
  runtime::driver().check(runtime::driver().launch_kernel(
                              reinterpret_cast<CUfunction>(kernel), operands.size() / kThreads, 1,
                              1, kThreads, 1, 1, 0, nullptr, arguments.data(), nullptr),
                          "launch");
  out.copy_to(results.data());
}

template <class Result, class Agree = std::equal_to<>>
void check_expressions(const std::vector<Expression<Result>>& table, Agree agree = {}) {
  if (lacks_emulator()) return;
  const std::vector<Operands> operands = all_operands();
  std::string body;
  for (std::size_t row = 0; row < table.size(); ++row) {
    body += fmt::format("results[{} + t] = {};\n", row * operands.size(), table[row].device);
  }
  std::vector<Result> results(table.size() * operands.size());
  run_threads(body, results);
  for (std::size_t row = 0; row < table.size(); ++row) {
    std::string disagreement;
    for (std::size_t t = 0; t < operands.size() && disagreement.empty(); ++t) {
      const Result got = results[row * operands.size() + t];
      const Operands& at = operands[t];
      const Result wanted = table[row].host(at);
      if (agree(got, wanted)) continue;
      disagreement = fmt::format("{} is {}, not {}, for the reals {}, {} and the integers {}, {}",
                                 table[row].device, got, wanted, at.u, at.v, at.l, at.m);
    }
    INFO(disagreement);
    CHECK(disagreement.empty());
  }
}

auto within(double relative, double absolute) {
  return [=](double got, double wanted) {
    if (isnan(wanted)) return isnan(got);
    if (got == wanted) return signbit(got) == signbit(wanted);
    return isfinite(wanted) && std::abs(got - wanted) <= relative * std::abs(wanted) + absolute;
  };
}

template <class Integer>
Integer saturating(double whole, Integer if_nan) {
  using Limits = std::numeric_limits<Integer>;
  if (isnan(whole)) return if_nan;
  return whole >= double(Limits::max()) ? Limits::max()
                                        : Integer(max<double>(whole, Limits::min()));
}

float rounded_down(double exact) {
  return float(exact) > exact ? nextafterf(float(exact), -INFINITY) : float(exact);
}

u64 mirrored(u64 word) {
  u64 result = 0;
  for (int bit = 0; bit < 64; ++bit) result |= (word >> bit & 1) << (63 - bit);
  return result;
}

TEST_CASE("the emulator computes integers and truth values as the host does", "[emulator]") {
  using Result = s64;
  check_expressions<Result>({
      SAME(x < y),
      SAME(!(u >= v)),
      SAME(u == v),
      SAME(x != v),
      SAME(bool(u)),
      SAME(l < x),
      SAME(isnan(x) + 2 * isinf(x) + 4 * isfinite(x)),
      SAME(isnan(u) + 2 * isinf(u) + 4 * isfinite(u)),
      SAME(abs(i)),
      SAME(llabs(l)),
      SAME(min(l, m)),
      SAME(max(unsigned(i), unsigned(j))),
      SAME(i / 7),
      SAME(l % 1000),
      SAME(short(i) * short(j)),
      LIKE("i / j", j == 0 ? -1 : i / j),
      LIKE("l / (m | 1)", l / (m | 1)),
      LIKE("u64(l) % u64(m | 1)", u64(l) % u64(m | 1)),
      LIKE("int(x)", saturating(truncf(x), 0)),
      LIKE("int(u)", saturating(trunc(u), INT_MIN)),
      LIKE("unsigned(x)", saturating(truncf(x), 0U)),
      LIKE("s64(x)", saturating(truncf(x), LLONG_MIN)),
      LIKE("u64(u)", saturating(trunc(u), 1ULL << 63)),
      LIKE("__float2int_rn(x)", saturating(rintf(x), 0)),
      LIKE("__float2int_rd(x)", saturating(floorf(x), 0)),
      LIKE("__double2ll_ru(u)", saturating(ceil(u), LLONG_MIN)),
      LIKE("__popc(i)", std::popcount(unsigned(i))),
      LIKE("__popcll(l)", std::popcount(u64(l))),
      LIKE("__clz(i)", std::countl_zero(unsigned(i))),
      LIKE("__clzll(l)", std::countl_zero(u64(l))),
      LIKE("__ffs(i)", __builtin_ffs(i)),
      LIKE("__ffsll(l)", __builtin_ffsll(l)),
      LIKE("__brev(i)", mirrored(l) >> 32),
      LIKE("__brevll(l)", mirrored(l)),
      LIKE("__mul24(i, j)", int(s64(i << 8 >> 8) * (j << 8 >> 8))),
      LIKE("__sad(i, j, 3)", unsigned(llabs(s64(i) - j) + 3)),
      LIKE("warpSize", 32),
      LIKE("kConstants[i & 3]", std::array{1, -2, 3, 0}[i & 3]),
      LIKE("kWords[i & 1][j & 1]", "abcd"[(i & 1) * 2 + (j & 1)]),
      LIKE("[](int k) { static const short a[] = {5, -6, 7, 0}; return a[k & 3]; }(i)",
           std::array{5, -6, 7, 0}[i & 3]),
      LIKE("[](int k, int n) { int a[8] = {1, 2}; a[k & 7] = 9; return a[n & 7]; }(i, j)",
           (i & 7) == (j & 7) ? 9
           : (j & 7) < 2      ? (j & 7) + 1
                              : 0),
      SAME([](unsigned n) {
        int steps = 0;
        for (; n > 1; ++steps) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
        return steps;
      }(i & 63)),
      SAME([](int k, int n) {
        switch (k) {
          case 0:
            return n / 3;
          case 1:
            return n & 9;
          case 2:
            return 7;
          case 3:
            return ~n;
          case 5:
            return n >> 2;
          default:
            return k;
        }
      }(i, j)),
  });
}

TEST_CASE("the emulator rounds exact operations on reals as the host does", "[emulator]") {
  using Result = double;
  check_expressions<Result>(
      {
          SAME(x / y),
          SAME(1 / x),
          SAME(sqrtf(x)),
          SAME(fmaf(x, y, x)),
          SAME(fmodf(x, y)),
          SAME(u + v),
          SAME(u - v),
          SAME(0.1 * i),
          SAME(u / v),
          SAME(1 / u),
          SAME(-u),
          SAME(fabs(u)),
          SAME(sqrt(u)),
          SAME(fma(u, v, u)),
          SAME(fmin(u, 2.)),
          SAME(copysign(u, v)),
          SAME(floorf(x)),
          SAME(ceilf(x)),
          SAME(truncf(x)),
          SAME(roundf(x)),
          SAME(rintf(x)),
          SAME(floor(u)),
          SAME(round(u)),
          SAME(copysignf(x, y)),
          SAME(ldexpf(x, i)),
          SAME(float(u)),
          SAME(float(i)),
          SAME(float(unsigned(i))),
          SAME(float(l)),
          SAME(float(u64(l))),
          SAME(double(l)),
          SAME(double(u64(l))),
          SAME(float(x < y)),
          LIKE("fmaxf(x, -x)", fabsf(x)),
          LIKE("__saturatef(x)", x > 0 ? min(x, 1.F) : 0),
          LIKE("__double2float_rd(u)", rounded_down(u)),
          LIKE("__int2float_rd(i)", rounded_down(i)),
          LIKE("__fmul_rd(x, y)", rounded_down(double(x) * y)),
          LIKE("__fmul_ru(x, y)", -rounded_down(double(-x) * y)),
          LIKE("__fmul_rz(x, y)", copysignf(rounded_down(fabs(double(x) * y)), x * y)),
          LIKE("swapped_twice({i, u})", i < 0 ? u : double(u > 0)),
      },
      within(0, 0));
}

TEST_CASE("the emulator runs CUDA's functions of floats", "[emulator]") {
  using Result = double;
  check_expressions<Result>(
      {
          SAME(expf(x)),
          SAME(exp2f(x)),
          SAME(expm1f(x)),
          SAME(logf(x)),
          SAME(log2f(x)),
          SAME(log10f(x)),
          SAME(log1pf(x)),
          SAME(powf(x, y)),
          SAME(cbrtf(x)),
          SAME(hypotf(x, y)),
          SAME(sinf(x)),
          SAME(cosf(x)),
          SAME(tanf(x)),
          SAME(asinf(x)),
          SAME(acosf(x)),
          SAME(atanf(x)),
          SAME(atan2f(x, y)),
          SAME(sinhf(x)),
          SAME(coshf(x)),
          SAME(tanhf(x)),
          SAME(erff(x)),
          SAME(erfcf(x)),
          LIKE("exp10f(x)", powf(10, x)),
          LIKE("rsqrtf(x)", 1 / sqrtf(x)),
          LIKE("[](float a) { float s, c; sincosf(a, &s, &c); return s / c; }(x)", tanf(x)),
          LIKE("__expf(fminf(x, 3))", x < -9 ? exp2f(x * 1.442695F) : expf(fminf(x, 3))),
          LIKE("__logf(x)", logf(x)),
          LIKE("__sinf(x)", sinf(x)),
          LIKE("__cosf(x)", cosf(x)),
          LIKE("__powf(x, y)", exp2f(y * log2f(x))),
          LIKE("__fdividef(x, y)", fabsf(y) > 0x1p126F ? x * (0 * copysignf(1, y)) : x / y),
      },
      within(5 * FLT_EPSILON, 2 * FLT_TRUE_MIN));
}

TEST_CASE("the emulator runs CUDA's functions of doubles", "[emulator]") {
  using Result = double;
  check_expressions<Result>(
      {
          SAME(exp(u)),
          SAME(exp2(u)),
          SAME(log(u)),
          SAME(log2(u)),
          SAME(log1p(u)),
          SAME(pow(u, v)),
          SAME(sin(u)),
          SAME(cos(u)),
          SAME(tan(u)),
          SAME(acos(u)),
          SAME(atan2(u, v)),
          SAME(tanh(u)),
          SAME(erf(u)),
          SAME(fmod(u, v)),
          SAME(hypot(u, v)),
          LIKE("rsqrt(u)", 1 / sqrt(u)),
      },
      within(3 * DBL_EPSILON, 2 * DBL_TRUE_MIN));
}

#undef SAME
#undef LIKE

TEST_CASE("the emulator runs ballots and atomic updates", "[emulator]") {
  if (lacks_emulator()) return;
  std::vector<s64> results{0, 0, 0, -1, 0, 0, 0, 0, 0};
  run_threads(R"(
      const auto word = [&](int at) { return reinterpret_cast<unsigned*>(results + at); };
      atomicAdd(reinterpret_cast<u64*>(results), u64(t) << 32);
      atomicAdd(word(1), __popc(__ballot_sync(~0U, t % 4 == 0)));
      atomicOr(word(2), 1 << t % 5);
      atomicAnd(word(3), ~(1 << t % 5));
      atomicMin(reinterpret_cast<int*>(word(4)), 5 - t);
      atomicMax(word(5), 5 - t);
      atomicAdd(word(6), atomicExch(word(7), 3));
      asm("red.global.add.u32 [%0], 2;" ::"l"(word(8)) : "memory");)",
              results);
  CHECK(results == std::vector<s64>{s64{1023 * 512} << 32, 8 * 1024, 31, ~31, 5U - 1023, UINT_MAX,
                                    3 * 1023, 3, 2048});
}

TEST_CASE("a call that the emulator cannot inline is an error", "[emulator]") {
  if (lacks_emulator()) return;
  const auto kernel_with = [](const std::string& f) {
    return compiled(f + R"(extern "C" __global__ void test(int* n) { *n = f(*n); })");
  };
  CHECK_THROWS_WITH(kernel_with("int f(int n) { return n < 2 ? n : f(n - 1) * f(n - 2); }"),
                    contains("is recursive"));
  CHECK_THROWS_WITH(kernel_with("extern int f(int);"), contains("has no body"));
}

}  // namespace
}  // namespace attnjit::testing::scalar_code
