#include "runtime/reference/staged_call.hpp"

#include <algorithm>

#include "runtime/call/shape.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::reference {

Attention describe(const Inputs& inputs) {
  Attention call = inputs.options;
  call.functions.tensors.clear();
  for (const auto& [name, tensor] : inputs.tensors) {
    if (name.starts_with(runtime::kNamedPrefix))
      call.functions.tensors.push_back({name.substr(runtime::kNamedPrefix.size()), {}});
  }
  runtime::for_each_input(call, [&](const char* name, Input& input) {
    if (const HostTensor* const tensor = inputs.find(name))
      input = {tensor->bytes.data(), tensor->dtype, tensor->sizes};
  });
  if (inputs.values_in_keys) runtime::put_values_in_keys(call);
  return call;
}

StagedFunctions::StagedFunctions(Functions on_host) : functions(std::move(on_host)) {
  for (auto& [name, tensor] : functions.tensors) {
    const std::size_t bytes = element_count(tensor.sizes) * generator::bytes_of(tensor.dtype);
    tensor.data = buffers.emplace_back(tensor.data, bytes).data();
  }
}

StagedCall::StagedCall(const Inputs& inputs, bool wants_keep) : call(describe(inputs)) {
  const runtime::Shape shape(call);
  const auto unwritten = [](const runtime::Form& form) {
    return HostTensor::unwritten(form.dtype, runtime::dims_of(form.extents, form.axes));
  };
  outputs_["out"] = unwritten(shape.out_form(""));
  outputs_["lse"] = unwritten(shape.lse_form());
  if (wants_keep && call.dropout.rate > 0)
    outputs_["keep"] = unwritten(shape.score_form(DType::boolean, false));
  Tensors hidden;
  if (inputs.has_backward() || inputs.has_tangents())
    hidden["statistics"] = unwritten(shape.statistics_form());
  if (inputs.has_backward()) {
    add_gradients(inputs, "grad_");
    for (const runtime::View& view : shape.functions.tensors()) {
      if (!shape.functions.has_gradient(view)) continue;
      const std::string name = runtime::key_of_named(view.name);
      outputs_["grad_" + name] = HostTensor::unwritten(inputs[name].dtype, inputs[name].sizes);
      gradients.tensors.push_back({view.name, {}});
    }
  }
  if (inputs.has_tangents()) {
    outputs_["tangent_out"] = outputs_["out"];
    outputs_["tangent_lse"] = outputs_["lse"];
  }
  if (inputs.has_double_backward()) add_gradients(inputs, "tangent_grad_");

  for (const Tensors* const tensors :
       std::array<const Tensors*, 3>{&inputs.tensors, &outputs_, &hidden}) {
    for (const auto& [name, tensor] : *tensors)
      buffers_.try_emplace(name, tensor.bytes.data(), tensor.bytes.size());
    for_each_tensor([&](const char* name, auto& staged) {
      if (const auto found = tensors->find(name); found != tensors->end()) {
        staged = {buffers_.at(name).data(), found->second.dtype, found->second.sizes};
      }
    });
  }
  if (inputs.values_in_keys) runtime::put_values_in_keys(call);
}

void StagedCall::add_gradients(const Inputs& inputs, const std::string& prefix) {
  for (const char* const name : kDifferentiable) {
    if (const HostTensor* const tensor = inputs.find(name))
      outputs_[prefix + name] = HostTensor::unwritten(tensor->dtype, tensor->sizes);
  }
}

void StagedCall::run() {
  if (has_backward() || has_jvp()) reserve_mask_summary();
  reserve_workspace();
  forward(call);
  if (has_backward()) backward(call, gradients);
  if (has_jvp()) jvp(call, tangents);
  if (has_double_backward()) double_backward(call, tangents, gradient_tangents);
  write_keep_mask();
}

void StagedCall::reserve_workspace() {
  std::size_t bytes = has_backward() ? workspace_bytes(call, gradients) : workspace_bytes(call);
  if (has_double_backward()) {
    bytes = std::max(bytes, double_backward_workspace_bytes(call, tangents, gradient_tangents));
  } else if (has_jvp()) {
    bytes = std::max(bytes, jvp_workspace_bytes(call, tangents));
  }
  if (bytes > call.workspace.bytes) call.workspace = {workspace_.emplace(bytes).data(), bytes};
}

void StagedCall::reserve_mask_summary() {
  call.mask_summary = {};
  if (const std::size_t bytes = mask_summary_bytes(call); bytes > 0) {
    call.mask_summary = {
        mask_summary_.emplace(bytes).data(), DType::i8, {static_cast<std::int64_t>(bytes)}};
  }
}

void StagedCall::clear_outputs() {
  const auto clear = [](const void* data, std::size_t bytes) {
    if (bytes == 0) return;
    runtime::driver().check(
        runtime::driver().fill(runtime::device_address(data), 0xff, bytes, nullptr),
        "clear an output");
  };
  for (const auto& [name, tensor] : outputs_) clear(buffers_.at(name).data(), tensor.bytes.size());
  clear(call.workspace.data, call.workspace.bytes);
  if (runtime::is_present(call.statistics))
    clear(call.statistics.data, element_count(call.statistics.sizes) * sizeof(float));
}

void StagedCall::write_keep_mask() {
  if (outputs_.contains("keep"))
    dropout_mask(call, {buffers_.at("keep").data(), DType::boolean, outputs_["keep"].sizes});
}

const Tensors& StagedCall::outputs() {
  for (auto& [name, tensor] : outputs_) buffers_.at(name).copy_to(tensor.bytes.data());
  return outputs_;
}

}  // namespace attnjit::reference
