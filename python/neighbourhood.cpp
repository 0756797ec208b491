#include "python/neighbourhood.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "attnjit/neighbourhood.hpp"
#include "runtime/call/tensor_names.hpp"

namespace attnjit::python {
namespace {

namespace nb = nanobind;
using Sizes = std::vector<std::int64_t>;

nb::tuple run_neighbourhood_mask(const Sizes& grid, const Sizes& window, const Sizes& tile,
                                 const Sizes& step, std::int64_t text_before,
                                 std::int64_t text_after, std::int64_t query_block,
                                 std::int64_t key_block) {
  const NeighbourhoodMask mask = [&] {
    const nb::gil_scoped_release unlocked;
    return neighbourhood_mask({grid, window, tile, step, text_before, text_after}, query_block,
                              key_block);
  }();
  nb::dict scalars;
  for (const auto& [name, value] : mask.functions.scalars) scalars[name.c_str()] = value;
  std::vector<Sizes> shapes;
  const BlockLists lists = mask.lists_in(mask.numbers.data());
  runtime::for_each_list(lists, [&](const char* /*name*/, const Input& list) {
    shapes.emplace_back(list.sizes.begin(), list.sizes.end());
  });
  return nb::make_tuple(mask.tokens, mask.functions.mask, scalars, shapes,
                        nb::bytearray(mask.numbers.data(), mask.bytes()));
}

nb::bytearray run_token_order(const Sizes& grid, const Sizes& tile, std::int64_t text_before,
                              std::int64_t text_after) {
  const Sizes order = token_order(
      {.grid = grid, .tile = tile, .text_before = text_before, .text_after = text_after});
  return nb::bytearray(order.data(), order.size() * sizeof(std::int64_t));
}

}  // namespace

void bind_neighbourhood(nb::module_& module) {
  module.def("neighbourhood_mask", run_neighbourhood_mask);
  module.def("token_order", run_token_order);
}

}  // namespace attnjit::python
