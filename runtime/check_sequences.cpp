#include <vector>

#include "runtime/read_back.hpp"
#include "runtime/refuse.hpp"
#include "runtime/shape.hpp"

namespace attnjit {
namespace {

using namespace runtime;

std::vector<std::int32_t> checked_starts(const View& view, std::int64_t rows, Stream stream) {
  std::vector<std::int32_t> starts = read_numbers(view, stream);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    if (starts[i] < 0 || starts[i] > rows) {
      refuse("{}: expected offsets from 0 to {}, found {} at index {}", view.name, rows, starts[i],
             i);
    }
    if (i > 0 && starts[i] < starts[i - 1]) {
      refuse("{}: expected offsets that never decrease, found {} after {} at index {}", view.name,
             starts[i], starts[i - 1], i);
    }
  }
  return starts;
}

}  // namespace

void check_sequences(const Attention& call, Stream stream) {
  const Shape shape(call);
  checked_starts(shape.q_starts, shape.queries, stream);
  const std::vector<std::int32_t> starts = checked_starts(shape.kv_starts, shape.keys, stream);
  const std::vector<std::int32_t> lengths = read_numbers(shape.kv_lengths, stream);
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const std::int64_t slots = starts.empty() ? shape.keys : starts[i + 1] - starts[i];
    if (lengths[i] < 0 || lengths[i] > slots) {
      refuse("kv_lengths: expected a length from 0 to {}, found {} at index {}", slots, lengths[i],
             i);
    }
  }
}

}  // namespace attnjit
