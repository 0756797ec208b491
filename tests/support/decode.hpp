// Paged and quantised keys and values for tests.
#pragma once

#include "tests/support/attention.hpp"

namespace attnjit::testing {

// Gives each sequence so many shuffled pages of new keys and values. Two pages are left over.
void add_pages(reference::Inputs& inputs, std::int64_t sequences, std::int64_t pages,
               std::int64_t page_size);

// Spreads k and v over the type's range, with scales of this shape that about undo that.
void quantise(reference::Inputs& inputs, DType dtype, const Dims& scale_sizes);

}  // namespace attnjit::testing
