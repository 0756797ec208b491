#include <algorithm>
#include <vector>

#include "runtime/call/shape.hpp"
#include "runtime/masks/read_back.hpp"
#include "runtime/support/refuse.hpp"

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

// The places in its pages at which each sequence starts.
std::vector<std::int32_t> checked_page_starts(const Shape& shape, Stream stream) {
  std::vector<std::int32_t> starts = read_numbers(shape.kv_starts, stream);
  starts.resize(shape.sequences);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    if (starts[i] < 0 || starts[i] > shape.keys)
      refuse("kv_starts: expected a place from 0 to {}, found {} at index {}", shape.keys,
             starts[i], i);
  }
  return starts;
}

// Entries that hold none of a sequence's keys may be anything.
void check_pages(const Shape& shape, std::span<const std::int32_t> starts,
                 std::span<const std::int32_t> lengths, Stream stream) {
  const std::vector<std::int32_t> table = read_numbers(shape.page_table, stream);
  const Extents& strides = shape.page_table.strides;
  for (std::int64_t i = 0; i < shape.sequences; ++i) {
    const std::int64_t end =
        lengths[i] > 0 ? divide_up(starts[i] + lengths[i], shape.page_size) : 0;
    for (std::int64_t j = starts[i] / shape.page_size; j < end; ++j) {
      const std::int32_t page = table[(i * strides[kBatch] + j * strides[kRow]) / sizeof page];
      if (page < 0 || page >= shape.pool_pages) {
        refuse("page_table: expected a page from 0 to {}, found {} at [{}, {}]",
               shape.pool_pages - 1, page, i, j);
      }
    }
  }
}

void check_key_indices(const Shape& shape, Stream stream) {
  const std::vector<std::int32_t> indices = read_numbers(shape.key_indices, stream);
  const Extents& strides = shape.key_indices.strides;
  const std::int64_t slots = shape.pool_pages * shape.page_size;
  for (std::int64_t row = 0; row < shape.batch * shape.queries && shape.keys > 0; ++row) {
    const std::int64_t entry = row / shape.queries;
    const std::int64_t query = row % shape.queries;
    const std::int32_t* const own =
        &indices[(entry * strides[kBatch] + query * strides[kRow]) / sizeof *own];
    if (const std::int32_t* const highest = std::max_element(own, own + shape.keys);
        *highest >= slots) {
      refuse(
          "key_indices: expected a slot below {}, or a negative number for none; found {} at [{}, "
          "{}, {}]",
          slots, *highest, entry, query, highest - own);
    }
  }
}

}  // namespace

void check_sequences(const Attention& call, Stream stream) {
  const Shape shape(call);
  if (shape.key_indices) return check_key_indices(shape, stream);
  checked_starts(shape.q_starts, shape.queries, stream);
  const std::vector<std::int32_t> starts =
      shape.page_table ? checked_page_starts(shape, stream)
                       : checked_starts(shape.kv_starts, shape.keys, stream);
  const std::vector<std::int32_t> lengths = read_numbers(shape.kv_lengths, stream);
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const std::int64_t slots =
        starts.empty() ? shape.keys : (shape.page_table ? shape.keys : starts[i + 1]) - starts[i];
    if (lengths[i] < 0 || lengths[i] > slots) {
      refuse("kv_lengths: expected a length from 0 to {}, found {} at index {}", slots, lengths[i],
             i);
    }
  }
  if (shape.page_table) check_pages(shape, starts, lengths, stream);
}

}  // namespace attnjit
