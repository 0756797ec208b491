// The handlers of XLA's foreign function interface, which attnjit.jax finds with ctypes. They are
// in this module so that JAX's calls share its kernels and its settings of the cache.
//
// A call is described in JSON, as {"options": {...}, "tensors": [[name, type, sizes, strides]]}.
// The options are those of a manifest. The tensors are the operands and then the results, without
// the last result, which is the workspace.

#include <xla/ffi/api/ffi.h>

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "attnjit/attnjit.hpp"
#include "generator/spec/variant.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/call/view.hpp"
#include "runtime/cuda/driver.hpp"
#include "runtime/deploy/option_fields.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::python {
namespace {

namespace ffi = xla::ffi;

DType dtype_named(std::string_view name) {
  for (const DType dtype : {DType::boolean, DType::i32}) {
    if (generator::name_of(dtype) == name) return dtype;
  }
  return generator::parse_dtype(name);
}

// A call whose tensors have no addresses yet.
struct DescribedCall {
  explicit DescribedCall(std::string_view text) {
    const auto description = nlohmann::json::parse(text);
    for (const auto& [name, value] : description.at("options").items())
      runtime::read_option(name, value, call);
    for (const nlohmann::json& given : description.at("tensors")) {
      const auto dims = [&](std::size_t field) {
        return Dims(given.at(field).get<std::vector<std::int64_t>>());
      };
      const std::string& name = names.emplace_back(given.at(0).get<std::string>());
      runtime::for_each_tensor(call, gradients, [&](std::string_view own_name, auto& tensor) {
        if (own_name == name)
          tensor = {nullptr, dtype_named(given.at(1).get<std::string>()), dims(2), dims(3)};
      });
    }
  }

  [[nodiscard]] bool is_backward() const { return gradients.out.sizes.size() > 0; }

  [[nodiscard]] std::size_t workspace_bytes() const {
    return is_backward() ? attnjit::workspace_bytes(call, gradients)
                         : attnjit::workspace_bytes(call);
  }

  Attention call;
  Gradients gradients;
  std::vector<std::string> names;
};

// Parsing a description takes longer than launching its kernels.
const DescribedCall& described_call(std::string_view text) {
  static auto& mutex = *new std::mutex;  // XLA's threads may outlast static destructors
  static auto& calls = *new std::map<std::string, DescribedCall, std::less<>>;
  const std::lock_guard lock(mutex);
  const auto found = calls.find(text);
  return (found != calls.end() ? found : calls.emplace(text, text).first)->second;
}

void run_described(const DescribedCall& described, const ffi::RemainingArgs& operands,
                   const ffi::RemainingRets& results, Stream stream) {
  if (results.empty() || operands.size() + results.size() != described.names.size() + 1)
    runtime::refuse("expected a buffer for each described tensor, and one for the workspace");
  const auto buffer = [&](std::size_t index) {
    return index < operands.size() ? *operands.get<ffi::AnyBuffer>(index)
                                   : **results.get<ffi::AnyBuffer>(index - operands.size());
  };
  Attention call = described.call;
  Gradients gradients = described.gradients;
  runtime::for_each_tensor(call, gradients, [&](std::string_view name, auto& tensor) {
    const auto found = std::find(described.names.begin(), described.names.end(), name);
    if (found != described.names.end())
      tensor.data = buffer(found - described.names.begin()).untyped_data();
  });
  const ffi::AnyBuffer workspace = buffer(described.names.size());
  call.workspace = {workspace.untyped_data(), workspace.size_bytes()};
  if (described.is_backward()) {
    backward(call, gradients, stream);
  } else {
    forward(call, stream);
  }
}

template <bool kOnHost>
ffi::Error handle_call(std::string_view text, ffi::RemainingArgs operands,
                       ffi::RemainingRets results, Stream stream) {
  try {
    if (runtime::emulated_architecture().has_value() != kOnHost) {
      runtime::refuse("{}", kOnHost ? "expected arrays on a GPU; only the emulator "
                                      "(ATTNJIT_EMULATE=sm_90a) takes those of JAX's CPU platform"
                                    : "expected arrays on the CPU, since ATTNJIT_EMULATE is set");
    }
    run_described(described_call(text), operands, results, stream);
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(error.what());
  }
}

auto bind_buffers() {
  return ffi::Ffi::Bind().Attr<std::string_view>("call").RemainingArgs().RemainingRets();
}

}  // namespace

extern "C" {

ATTNJIT_EXPORT XLA_FFI_Error* attnjit_xla_cuda(XLA_FFI_CallFrame* frame) {
  static const auto* const handler =
      bind_buffers().Ctx<ffi::PlatformStream<Stream>>().To(handle_call<false>).release();
  return handler->Call(frame);
}

ATTNJIT_EXPORT XLA_FFI_Error* attnjit_xla_cpu(XLA_FFI_CallFrame* frame) {
  static const auto* const handler =
      bind_buffers()
          .To([](std::string_view text, ffi::RemainingArgs operands, ffi::RemainingRets results) {
            return handle_call<true>(text, operands, results, nullptr);
          })
          .release();
  return handler->Call(frame);
}

// Returns null, or else why no kernel takes the call. That text lasts until this thread's next.
ATTNJIT_EXPORT const char* attnjit_xla_workspace_bytes(const char* text, std::size_t* bytes) {
  thread_local std::string message;
  try {
    DescribedCall described(text);
    *bytes = described.workspace_bytes();
    // XLA may give k and v one buffer, which can make the call a latent one.
    alignas(runtime::kVectorBytes) static constexpr char kAnywhere = 0;
    described.call.k.data = described.call.v.data = &kAnywhere;
    *bytes = std::max(*bytes, described.workspace_bytes());
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // extern "C"

}  // namespace attnjit::python
