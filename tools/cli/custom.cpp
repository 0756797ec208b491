#include "tools/cli/custom.hpp"

#include <charconv>

#include "runtime/call/shape.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/grids/description.hpp"
#include "runtime/reference/staged_call.hpp"
#include "runtime/support/refuse.hpp"
#include "tools/cli/safetensors.hpp"

namespace attnjit::cli {
namespace {

template <class Number>
bool parse_whole(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

bool is_calls_own(std::string_view name) {
  bool is_own = false;
  Attention call;
  Gradients gradients;
  Tangents tangents;
  const auto look_at = [&](const char* own, const auto& /*tensor*/) {
    is_own = is_own || name == own;
  };
  runtime::for_each_tensor(call, gradients, look_at);
  runtime::for_each_tensor(tangents, look_at);
  return is_own;
}

// A local variable may well be called k or bias, so names like those count only with an index.
bool is_read(const Functions& functions, const std::string& name) {
  std::string text = functions.mask + "\n" + functions.score;
  if (!is_calls_own(name)) return generator::mentions(text, name);
  for (auto at = text.find('['); at != std::string::npos; at = text.find('[', at))
    text.replace(at, 1, "_attnjit_index ");
  return generator::mentions(text, name + "_attnjit_index");
}

}  // namespace

NamedScalar parse_scalar(std::string_view text) {
  const std::size_t equals = text.find('=');
  const std::string name(text.substr(0, equals));
  std::string_view value = equals != std::string_view::npos ? text.substr(equals + 1) : "";
  if (std::int32_t whole = 0; parse_whole(value, whole)) return {name, whole};
  const bool is_whole = value.find_first_not_of("-0123456789") == std::string_view::npos;
  if (value.ends_with('f') && !value.ends_with("inf")) value.remove_suffix(1);
  if (double real = 0; !is_whole && parse_whole(value, real)) return {name, real};
  runtime::refuse(
      "--scalar: expected NAME=VALUE, with an int of 32 bits or a float, found '{:.80}'", text);
}

void mark_named_tensors(Tensors& tensors, const Functions& functions) {
  Tensors marked;
  for (auto& [name, tensor] : tensors) {
    const bool is_named = is_read(functions, name);
    if (is_named && is_calls_own(name))
      runtime::refuse("{}: the call has its own of that name, so a function's needs another", name);
    if (name.starts_with(runtime::kNamedPrefix))
      runtime::refuse("{}: expected a name without '{}'", name, runtime::kNamedPrefix);
    marked[is_named ? runtime::key_of_named(name) : name] = std::move(tensor);
  }
  tensors = std::move(marked);
}

void unmark_named_tensors(Tensors& outputs) {
  const std::string prefix = "grad_" + runtime::key_of_named("");
  Tensors unmarked;
  for (auto& [name, tensor] : outputs)
    unmarked[name.starts_with(prefix) ? "grad_" + name.substr(prefix.size()) : name] =
        std::move(tensor);
  outputs = std::move(unmarked);
}

void add_tensors_from(const std::string& file, runtime::CallDescription& call) {
  const auto tensors = std::make_shared<const Tensors>(read_safetensors(file));
  call.memory = tensors;
  Attention& options = call.options;
  bool has_lists = false;
  for (const auto& [name, tensor] : *tensors) {
    const Input input{tensor.bytes.data(), tensor.dtype, tensor.sizes};
    runtime::for_each_list(options.blocks, [&, &name = name](const char* list_name, Input& list) {
      if (name != list_name) return;
      list = input;
      has_lists = true;
    });
    if (is_read(options.functions, name)) options.functions.tensors.push_back({name, input});
  }
  if (!has_lists && options.functions.tensors.empty()) {
    runtime::refuse(
        "{}: expected mask_block_cnt and mask_block_idx, or a tensor that --mask or --score reads",
        file);
  }
}

Tensors add_built_lists(reference::Inputs& inputs, Sampling sampling) {
  Attention call = reference::describe(inputs);
  if (call.functions.mask.empty() || runtime::Shape(call).blocks ||
      runtime::is_present(call.q_starts))
    runtime::refuse("--build-blocks: expected --mask, and neither lists nor packed sequences");
  const runtime::Shape shape(call);
  const auto blocks = [](std::int64_t length, std::int64_t size) {
    return runtime::divide_up(length, std::min(size, runtime::kLongestSequence));
  };
  const std::int64_t rows = blocks(shape.queries, call.blocks.query_block);
  const std::int64_t width = blocks(shape.keys, call.blocks.key_block);
  const std::int64_t batch = shape.functions.masks_by_batch() ? shape.batch : 1;
  const std::int64_t heads = shape.functions.masks_by_head() ? shape.heads() : 1;

  Tensors built;
  std::map<std::string, DeviceBuffer> buffers;
  OutputBlockLists lists{.query_block = call.blocks.query_block,
                         .key_block = call.blocks.key_block};
  runtime::for_each_list(lists, [&](const std::string& name, Output& list) {
    const Dims sizes =
        name.ends_with("cnt") ? Dims{batch, heads, rows} : Dims{batch, heads, rows, width};
    const std::size_t bytes =
        (built[name] = reference::HostTensor::unwritten(DType::i32, sizes)).bytes.size();
    list = {buffers.try_emplace(name, bytes).first->second.data(), DType::i32, sizes};
  });
  build_blocks(reference::StagedFunctions(call.functions).functions, shape.queries, shape.keys,
               lists, sampling);
  for (auto& [name, tensor] : built) buffers.at(name).copy_to(tensor.bytes.data());
  inputs.tensors.insert(built.begin(), built.end());
  return built;
}

void blame_neighbourhood(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::invalid_argument& error) {
    runtime::refuse("--neighbourhood: {}", error.what());
  }
}

Tensors add_neighbourhood(reference::Inputs& inputs, std::string_view text) {
  Attention call = reference::describe(inputs);
  Neighbourhood sizes;
  NeighbourhoodMask mask;
  blame_neighbourhood([&] {
    sizes = grids::parse_neighbourhood(text);
    mask = grids::add_mask_function(sizes, call);
  });
  if (const runtime::Shape shape(call); shape.queries != mask.tokens || shape.keys != mask.tokens) {
    runtime::refuse("--neighbourhood: expected its {} tokens in both q and k, found {} and {}",
                    mask.tokens, shape.queries, shape.keys);
  }
  inputs.options.functions.mask = call.functions.mask;
  inputs.options.functions.scalars = call.functions.scalars;

  Tensors built;
  const BlockLists lists = mask.lists_in(mask.numbers.data());
  runtime::for_each_list(lists, [&](const char* name, const Input& list) {
    const std::size_t bytes = reference::element_count(list.sizes) * sizeof(std::int32_t);
    built[name] = {list.dtype, list.sizes, {static_cast<const char*>(list.data), bytes}};
  });
  inputs.tensors.insert(built.begin(), built.end());
  built["token_order"] =
      reference::HostTensor::of_integers(DType::i64, {mask.tokens}, token_order(sizes));
  return built;
}

}  // namespace attnjit::cli
