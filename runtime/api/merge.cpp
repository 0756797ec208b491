#include <algorithm>

#include "runtime/call/memory_check.hpp"
#include "runtime/launch/arguments.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit {
namespace {

using namespace runtime;
using kernel::kMostParts;

DType floating_type(const char* name, DType dtype) {
  if (!generator::is_float(dtype)) {
    refuse("{}: expected the type f16, bf16 or f32, found {}", name, generator::name_of(dtype));
  }
  return dtype;
}

}  // namespace

void merge(std::span<const Partial> parts, const Output& out, const Output& lse, Stream stream) {
  if (parts.empty() || parts.size() > kMostParts)
    refuse("expected 1 to {} parts, found {}", kMostParts, parts.size());
  const Input& first = parts.front().out;
  const AxisOrders& orders = axis_orders("a part's out", first.sizes);
  const Extents extents = extents_of(first.sizes, orders.matrices);
  const auto [batch, groups, heads, rows, columns] = extents;
  const double outer =
      static_cast<double>(batch) * static_cast<double>(groups) * static_cast<double>(heads);
  if (std::max({outer, static_cast<double>(rows), static_cast<double>(columns)}) >
      kLongestSequence) {
    refuse("a part's out: expected batch * heads, length and size of at most {} each, found {}",
           kLongestSequence, text_of(first.sizes));
  }
  const auto out_form = [&](DType dtype) {
    return Form{dtype, orders.matrices, extents, "to match the first part"};
  };
  const Form lse_form{DType::f32, orders.rows, extents, "(batch, heads, queries)"};

  // The merged output and LSE, and then each part's.
  std::array<View, 2 + 2 * kMostParts> views;
  views[0] =
      required_view("out", out, out_form(floating_type("out", out.dtype))).require_writable();
  views[1] = View("lse", lse, lse_form).require_writable();
  kernel::MergeArguments arguments{{},
                                   {strided_view(views[0]), strided_view(views[1])},
                                   static_cast<int>(parts.size()),
                                   element_of(floating_type("a part's out", first.dtype)),
                                   element_of(out.dtype),
                                   kept_axes(views[0]),
                                   static_cast<int>(rows),
                                   static_cast<int>(columns)};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    views[2 + 2 * i] = required_view("a part's out", parts[i].out, out_form(first.dtype));
    views[3 + 2 * i] = required_view("a part's lse", parts[i].lse, lse_form);
    arguments.parts[i] = {strided_view(views[2 + 2 * i]), strided_view(views[3 + 2 * i])};
  }
  std::array<const View*, views.size()> all{};
  std::transform(views.begin(), views.end(), all.begin(), [](const View& view) { return &view; });
  require_separate(std::span(all).first(2), all);

  const ContextScope context(stream, out.data);
  const MemoryCheck memory(all, context.ordinal(), stream);
  Queue(stream).launch_over_rows(device(context.ordinal()), generator::Pass::merge,
                                 outer * static_cast<double>(rows), &arguments);
}

}  // namespace attnjit
