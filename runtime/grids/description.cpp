#include "runtime/grids/description.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "runtime/call/choice.hpp"
#include "runtime/call/view.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::grids {
namespace {

constexpr std::array<std::string_view, 6> kSizeNames{"grid", "window",      "tile",
                                                     "step", "text_before", "text_after"};

// Without the spaces round each.
std::vector<std::string_view> parts_between(std::string_view separators, std::string_view text) {
  std::vector<std::string_view> parts;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, begin), text.size());
    std::string_view part = text.substr(begin, end - begin);
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    parts.push_back(part.substr(0, part.find_last_not_of(' ') + 1));
    begin = end + 1;
  }
  return parts;
}

std::vector<std::int64_t> parse_sizes(std::string_view name, std::string_view text, bool is_count) {
  std::vector<std::int64_t> sizes;
  for (const std::string_view part : parts_between(is_count ? "" : "xX", text)) {
    const char* const end = part.data() + part.size();
    const auto [stop, error] = std::from_chars(part.data(), end, sizes.emplace_back());
    if (error != std::errc() || stop != end) {
      runtime::refuse("{}: expected {}, found '{:.80}'", name,
                      is_count ? "a whole number" : "sizes such as 6x8x8", text);
    }
  }
  return sizes;
}

}  // namespace

Neighbourhood parse_neighbourhood(std::string_view text) {
  std::array<std::vector<std::int64_t>, kSizeNames.size()> values;
  for (const std::string_view field : parts_between(",", text)) {
    const std::vector<std::string_view> sides = parts_between("=", field);
    if (sides.size() != 2)
      runtime::refuse("expected fields such as grid=48x80,window=7x7, found '{:.80}'", field);
    const std::size_t index =
        runtime::index_of_choice(kSizeNames, sides[0], fmt::format("'{:.80}'", sides[0]));
    const std::string_view name = kSizeNames.at(index);
    if (!values.at(index).empty()) runtime::refuse("{}: expected it once, found it twice", name);
    values.at(index) = parse_sizes(name, sides[1], name.starts_with("text"));
  }
  const auto& [grid, window, tile, step, before, after] = values;
  return {grid, window, tile, step, before.empty() ? 0 : before[0], after.empty() ? 0 : after[0]};
}

NeighbourhoodMask add_mask_function(const Neighbourhood& sizes, Attention& call) {
  Functions& functions = call.functions;
  if (!functions.mask.empty() || runtime::is_present(call.blocks.mask_block_cnt))
    runtime::refuse("expected no other mask function or block lists, since it has its own");
  NeighbourhoodMask mask =
      neighbourhood_mask(sizes, call.blocks.query_block, call.blocks.key_block);
  functions.mask = mask.functions.mask;
  functions.scalars.insert(functions.scalars.end(), mask.functions.scalars.begin(),
                           mask.functions.scalars.end());
  return mask;
}

void add_neighbourhood(std::string_view text, runtime::CallDescription& call) {
  // The functions' tensors may be in the memory that the call has so far.
  const auto memory = std::make_shared<std::pair<NeighbourhoodMask, std::shared_ptr<const void>>>(
      add_mask_function(parse_neighbourhood(text), call.options), call.memory);
  const NeighbourhoodMask& mask = memory->first;
  call.memory = memory;
  call.options.blocks = mask.lists_in(mask.numbers.data());
  call.queries = mask.tokens;
}

}  // namespace attnjit::grids
