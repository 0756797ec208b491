#include "runtime/c/neighbourhood.hpp"

#include <utility>

attnjit_neighbourhood_mask::attnjit_neighbourhood_mask(attnjit::NeighbourhoodMask built)
    : mask(std::move(built)),
      memory(mask.numbers.data(), mask.bytes()),
      lists(mask.lists_in(memory.data())) {
  const auto in_c = [](const attnjit::Input& list) {
    return attnjit_tensor{list.data, ATTNJIT_I32, static_cast<std::int32_t>(list.sizes.size()),
                          list.sizes.begin(), nullptr};
  };
  blocks = {sizeof blocks,
            in_c(lists.mask_block_cnt),
            in_c(lists.mask_block_idx),
            in_c(lists.full_block_cnt),
            in_c(lists.full_block_idx),
            lists.query_block,
            lists.key_block};
  for (const auto& [name, value] : mask.functions.scalars)
    scalars.push_back({name.c_str(), ATTNJIT_I32, static_cast<double>(std::get<0>(value))});
  functions.struct_size = sizeof functions;
  functions.mask = mask.functions.mask.c_str();
  functions.scalars = scalars.data();
  functions.scalar_count = scalars.size();
}
