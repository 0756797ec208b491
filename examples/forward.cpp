// Causal attention from C++. Without a GPU, run it with ATTNJIT_EMULATE=sm_90a.
//
// All keys are equal, so query i averages values 0 to i, and value j is j.

#include <attnjit/attnjit.hpp>
#include <attnjit/device_buffer.hpp>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <vector>

namespace {

constexpr std::int64_t kLength = 200;
constexpr std::int64_t kHeadSize = 64;

// Exact for whole numbers up to 256.
std::uint16_t to_bf16(float value) { return std::bit_cast<std::uint32_t>(value) >> 16; }
float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

void attend(const void* q, const void* k, const void* v, void* out, attnjit::Stream stream) {
  using attnjit::DType;
  const attnjit::Dims shape{1, kLength, 1, kHeadSize};  // batch, length, heads, head size
  const attnjit::Attention call{.q = {q, DType::bf16, shape},
                                .k = {k, DType::bf16, shape},
                                .v = {v, DType::bf16, shape},
                                .out = {out, DType::bf16, shape},
                                .causal = attnjit::Causal::top_left};
  attnjit::prepare(call, {.max_keys = 1024});  // optional: compile now, and never later
  attnjit::forward(call, stream);
}

}  // namespace

int main() try {
  std::vector<std::uint16_t> host(kLength * kHeadSize, to_bf16(1));
  const std::size_t bytes = host.size() * sizeof host[0];
  const attnjit::DeviceBuffer ones(host.data(), bytes);
  for (std::size_t i = 0; i < host.size(); ++i) {
    const std::size_t row = i / kHeadSize;
    host[i] = to_bf16(static_cast<float>(row));
  }
  const attnjit::DeviceBuffer values(host.data(), bytes);
  const attnjit::DeviceBuffer out(bytes);

  attend(ones.data(), ones.data(), values.data(), out.data(), nullptr);

  out.copy_to(host.data());
  for (const int query : {0, 10, 199}) {
    std::printf("query %d: %g\n", query, from_bf16(host[query * kHeadSize]));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
