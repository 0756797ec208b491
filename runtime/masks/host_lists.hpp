// A copy of block lists on the host, to check or to draw.
#pragma once

#include <vector>

#include "runtime/call/views/block_views.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::runtime {

struct ListedBlock {
  std::int64_t index;
  bool is_partial;
};

class HostLists {
 public:
  HostLists(const BlockViews& blocks, CUstream stream);

  // In ascending order. Throws std::invalid_argument for a bad count, a bad index or a repeated
  // one.
  [[nodiscard]] std::vector<ListedBlock> row(std::int64_t batch, std::int64_t head,
                                             std::int64_t row) const;

 private:
  struct List {
    const ListViews& views;
    std::vector<std::int32_t> counts;
    std::vector<std::int32_t> indices;
  };

  const BlockViews& blocks_;
  List partial_, full_;
};

}  // namespace attnjit::runtime
