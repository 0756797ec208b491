#include "tests/support/decode.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace attnjit::testing {

reference::Inputs decoding(Case sizes) {
  sizes.dtype = DType::f16;
  sizes.causal = Causal::bottom_right;
  reference::Inputs inputs = sizes.inputs();
  inputs.options.family = "decode";
  return inputs;
}

std::string rows_of(const Tensors& outputs, std::int64_t first, std::int64_t count) {
  const HostTensor& out = outputs.at("out");
  const std::size_t row_bytes = out.bytes.size() / out.sizes[0] / out.sizes[1];
  return out.bytes.substr(first * row_bytes, count * row_bytes);
}

void add_pages(reference::Inputs& inputs, std::int64_t sequences, std::int64_t pages,
               std::int64_t page_size) {
  std::vector<std::int64_t> pool(sequences * pages + 2);
  std::iota(pool.begin(), pool.end(), 0);
  std::shuffle(pool.begin(), pool.end(), std::mt19937_64(pool.size()));
  inputs["page_table"] = HostTensor::of_integers(DType::i32, {sequences, pages}, pool);
  for (const char* const name : {"k", "v"}) {
    Dims sizes = inputs[name].sizes;
    sizes[0] = std::ssize(pool);
    sizes[1] = page_size;
    inputs[name] = HostTensor::random(inputs[name].dtype, sizes, *name + pool[0]);
  }
}

void quantise(reference::Inputs& inputs, DType dtype, const Dims& scale_sizes) {
  constexpr float kSpread = 40;
  for (const std::string name : {"k", "v"}) {
    HostTensor bytes = HostTensor::unwritten(dtype, inputs[name].sizes);
    for (std::int64_t i = 0; i < bytes.count(); ++i) bytes.set(i, kSpread * inputs[name].get(i));
    inputs[name] = std::move(bytes);
    HostTensor& scales = inputs[name + "_scale"] =
        HostTensor::random(DType::f32, scale_sizes, name[0]);
    for (std::int64_t i = 0; i < scales.count(); ++i)
      scales.set(i, (1 + scales.get(i) / 4) / kSpread);
  }
}

}  // namespace attnjit::testing
