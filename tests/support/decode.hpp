// Paged and quantised keys and values for tests.
#pragma once

#include "tests/support/attention.hpp"

namespace attnjit::testing {

// A causal call for the decode family. It is in f16, which all tensor cores take.
reference::Inputs decoding(Case sizes);

// The bytes of some rows of the output, with batch entries and queries counted as one axis.
std::string rows_of(const Tensors& outputs, std::int64_t first, std::int64_t count);

// Gives each sequence so many shuffled pages of new keys and values. Two pages are left over.
void add_pages(reference::Inputs& inputs, std::int64_t sequences, std::int64_t pages,
               std::int64_t page_size);

// Spreads k and v over the type's range, with scales of this shape that about undo that.
void quantise(reference::Inputs& inputs, DType dtype, const Dims& scale_sizes);

}  // namespace attnjit::testing
