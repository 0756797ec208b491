#include "tools/emulator/contexts.hpp"

#include <cstdint>
#include <map>
#include <vector>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {
namespace {

thread_local std::vector<CUcontext> context_stack;

// Never one of the default streams', and never the same twice.
template <class Handle>
Handle new_handle() {
  static std::uintptr_t last = 0;
  return reinterpret_cast<Handle>(last += 16);
}

std::map<CUstream, CUcontext>& stream_owners() {
  static auto& owners = *new std::map<CUstream, CUcontext>;  // outlasts callers' destructors
  return owners;
}

// By the context that each converts to.
std::map<CUcontext, CUgreenCtx_st*>& green_contexts() {
  static auto& contexts = *new std::map<CUcontext, CUgreenCtx_st*>;
  return contexts;
}

CUcontext current_context() {
  if (context_stack.empty()) throw Fault(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  return context_stack.back();
}

CUcontext owner_of(CUstream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD)
    return current_context();
  const auto found = stream_owners().find(stream);
  if (found == stream_owners().end()) throw Fault(CUDA_ERROR_INVALID_HANDLE, "unknown stream");
  return found->second;
}

}  // namespace

void require_device(CUdevice ordinal) {
  if (ordinal != 0) throw Fault(CUDA_ERROR_INVALID_DEVICE, "there is no device {}", ordinal);
}

void require_context(CUstream stream) {
  if (current_context() != owner_of(stream))
    throw Fault(CUDA_ERROR_INVALID_HANDLE, "the stream's context is not current");
}

void retain_primary_context(CUcontext* context, CUdevice ordinal) {
  require_device(ordinal);
  static auto* const primary = new_handle<CUcontext>();
  *context = primary;
}

void create_context(CUcontext* context, unsigned /*flags*/, CUdevice ordinal) {
  require_device(ordinal);
  push_context(*context = new_handle<CUcontext>());
}

void destroy_context(CUcontext context) {
  std::erase(context_stack, context);
  std::erase_if(stream_owners(), [&](const auto& entry) { return entry.second == context; });
}

void get_current_context(CUcontext* context) {
  *context = context_stack.empty() ? nullptr : context_stack.back();
}

void get_context_device(CUdevice* ordinal) {
  require_context();
  *ordinal = 0;
}

void push_context(CUcontext context) { context_stack.push_back(context); }

void pop_context(CUcontext* context) {
  *context = current_context();
  context_stack.pop_back();
}

void create_stream(CUstream* stream, unsigned /*flags*/) {
  stream_owners()[*stream = new_handle<CUstream>()] = current_context();
}

// As in CUDA 12.6.
void get_stream_context(CUstream stream, CUcontext* context) {
  if (green_contexts().contains(owner_of(stream)))
    throw Fault(CUDA_ERROR_NOT_SUPPORTED, "the stream belongs to a green context");
  *context = owner_of(stream);
}

void synchronise_stream(CUstream stream) { owner_of(stream); }

void create_green_context(CUgreenCtx_st** green, void* /*resources*/, CUdevice ordinal,
                          unsigned /*flags*/) {
  require_device(ordinal);
  green_contexts()[new_handle<CUcontext>()] = *green = new_handle<CUgreenCtx_st*>();
}

void convert_green_context(CUcontext* context, CUgreenCtx_st* green) {
  for (const auto& [converted, own] : green_contexts()) {
    if (own != green) continue;
    *context = converted;
    return;
  }
  throw Fault(CUDA_ERROR_INVALID_CONTEXT, "unknown green context");
}

void create_green_stream(CUstream* stream, CUgreenCtx_st* green, unsigned /*flags*/,
                         int /*priority*/) {
  CUcontext owner = nullptr;
  convert_green_context(&owner, green);
  stream_owners()[*stream = new_handle<CUstream>()] = owner;
}

void get_stream_contexts(CUstream stream, CUcontext* context, CUgreenCtx_st** green) {
  *context = owner_of(stream);
  const auto found = green_contexts().find(*context);
  *green = found != green_contexts().end() ? found->second : nullptr;
  if (*green != nullptr) retain_primary_context(context, 0);
}

}  // namespace attnjit::emulator
