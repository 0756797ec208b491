#include "runtime/call/views/function_views.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "runtime/support/once_map.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {
namespace {

using generator::FunctionCode;
using generator::is_float;

template <class List>
auto find_named(const List& items, const std::string& name) {
  const auto found =
      std::find_if(items.begin(), items.end(), [&](const auto& item) { return item.name == name; });
  return found != items.end() ? &*found : nullptr;
}

bool holds_float(const NamedScalar& scalar) { return std::holds_alternative<double>(scalar.value); }
int rank_of(const NamedInput& named) { return static_cast<int>(named.tensor.sizes.size()); }

unsigned bits_of(const NamedScalar& scalar) {
  if (holds_float(scalar))
    return std::bit_cast<unsigned>(static_cast<float>(std::get<double>(scalar.value)));
  const std::int64_t whole = std::get<std::int64_t>(scalar.value);
  if (!std::in_range<std::int32_t>(whole))
    refuse("{}: expected an int of 32 bits, or a float, found {}", scalar.name, whole);
  return static_cast<unsigned>(whole);
}

// Code as a caller gave it, and as kernels get it.
struct KnownCode {
  explicit KnownCode(const Functions& functions) : given{functions.mask, functions.score, {}, {}} {
    for (const NamedInput& named : functions.tensors)
      given.tensors.push_back({named.name, named.tensor.dtype, rank_of(named)});
    for (const NamedScalar& scalar : functions.scalars)
      given.scalars.push_back({scalar.name, holds_float(scalar)});
    code = generator::SharedCode(given);
    masks_by_batch = generator::mentions(code->mask, "b");
    masks_by_head = generator::mentions(code->mask, "h");
  }

  bool operator==(const Functions& functions) const {
    const auto same_tensor = [](const generator::TensorName& own, const NamedInput& named) {
      return own.name == named.name && own.dtype == named.tensor.dtype &&
             own.rank == rank_of(named);
    };
    const auto same_scalar = [](const generator::ScalarName& own, const NamedScalar& scalar) {
      return own.name == scalar.name && own.is_float == holds_float(scalar);
    };
    return given.mask == functions.mask && given.score == functions.score &&
           std::equal(given.tensors.begin(), given.tensors.end(), functions.tensors.begin(),
                      functions.tensors.end(), same_tensor) &&
           std::equal(given.scalars.begin(), given.scalars.end(), functions.scalars.begin(),
                      functions.scalars.end(), same_scalar);
  }

  FunctionCode given;
  generator::SharedCode code;
  bool masks_by_batch;
  bool masks_by_head;
};

// The tensor's axes are the view's last. One with none gets an axis, or it would count as absent.
template <class Data>
View named_view(const char* name, BasicTensor<Data> tensor, const View* like = nullptr) {
  if (tensor.sizes.size() == 0) tensor.sizes = {1};
  if (like != nullptr)
    return {name, tensor, {like->dtype, like->axes, like->sizes, "to match its tensor"}};
  const auto [least, most] = std::minmax_element(tensor.sizes.begin(), tensor.sizes.end());
  if (*least < 0 || *most > std::numeric_limits<int>::max())
    refuse("{}: expected sizes from 0 to below 2^31, found {}", name, text_of(tensor.sizes));
  const std::string_view axes = std::string_view("bghrc").substr(5 - tensor.sizes.size());
  const View view(name, tensor, {tensor.dtype, axes, extents_of(tensor.sizes, axes)});
  const std::int64_t stride = *std::max_element(view.strides.begin(), view.strides.end());
  if (stride > std::numeric_limits<unsigned>::max())
    refuse("{}: expected strides below 2^32 bytes, found one of {}", name, stride);
  return view;
}

}  // namespace

FunctionViews::FunctionViews(const Functions& functions) {
  if (functions.mask.empty() && functions.score.empty() && functions.tensors.empty() &&
      functions.scalars.empty()) {
    return;
  }
  static OnceMap<KnownCode, KnownCode> seen;
  const KnownCode& known = seen.get(functions, [&] { return KnownCode(functions); });
  code_ = known.code;
  masks_by_batch_ = known.masks_by_batch;
  masks_by_head_ = known.masks_by_head;
  NamedViews& views = tensors_.emplace();
  for (std::size_t i = 0; i < code_->tensors.size(); ++i) {
    const std::string& name = code_->tensors[i].name;
    views.at(i) = named_view(name.c_str(), find_named(functions.tensors, name)->tensor);
  }
  for (std::size_t i = 0; i < code_->scalars.size(); ++i)
    scalars_.at(i) = bits_of(*find_named(functions.scalars, code_->scalars[i].name));
}

const NamedViews& FunctionViews::tensors() const {
  static constexpr NamedViews kAbsent{};
  return tensors_ ? *tensors_ : kAbsent;
}

void FunctionViews::require_elements() const {
  for (const View& view : tensors()) {
    if (view && view.bytes == 0)
      refuse("{}: expected an element for the functions to read, found the shape {}", view.name,
             text_of(dims_of(view.sizes, view.axes)));
  }
}

kernel::FunctionInputs FunctionViews::inputs() const {
  kernel::FunctionInputs inputs{};
  std::copy(scalars_.begin(), scalars_.end(), inputs.scalars);
  for (std::size_t i = 0; code_ && i < code_->tensors.size(); ++i) {
    const View& view = tensors().at(i);
    kernel::FunctionTensor& tensor = inputs.tensors[i];
    tensor.data = static_cast<const char*>(view.data);
    for (std::size_t axis = 0; axis < view.axes.size(); ++axis) {
      const std::size_t own = view.sizes.size() - view.axes.size() + axis;
      tensor.last[axis] = static_cast<int>(view.sizes.at(own) - 1);
      tensor.strides[axis] = static_cast<unsigned>(view.strides.at(own));
    }
  }
  return inputs;
}

bool FunctionViews::has_gradient(const View& tensor) const {
  return tensor && is_float(tensor.dtype) && generator::mentions(code_->score, tensor.name);
}

bool FunctionViews::has_gradient(const NamedViews& any) const {
  return std::any_of(any.begin(), any.end(), [&](const View& view) { return has_gradient(view); });
}

NamedViews FunctionViews::gradients(std::span<const NamedOutput> given) const {
  NamedViews views;
  for (const auto& [name, gradient] : given) {
    const generator::TensorName* const tensor = code_ ? find_named(code_->tensors, name) : nullptr;
    if (tensor == nullptr || !is_float(tensor->dtype))
      refuse("gradient of '{:.80}': expected the name of a tensor of floats in the functions",
             name);
    const std::size_t index = tensor - code_->tensors.data();
    if (views.at(index)) refuse("gradient of {}: expected one, found two", name);
    try {
      views.at(index) =
          named_view(tensor->name.c_str(), gradient, &tensors().at(index)).require_contiguous();
    } catch (const std::invalid_argument& error) {
      refuse("gradient of {}", error.what());
    }
  }
  return views;
}

}  // namespace attnjit::runtime
