// Calls whose stream and tensors belong to another context than the current one.

#include "runtime/cuda/driver.hpp"
#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

using runtime::driver;

void require_success(CUresult result) { driver().check(result, "set up a context"); }

class CurrentContext {
 public:
  explicit CurrentContext(CUcontext context) { require_success(driver().context_push(context)); }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() { driver().context_pop(&popped_); }

 private:
  CUcontext popped_ = nullptr;
};

// The stream and the tensors are the owner's.
void check_call_across(CUcontext owner, CUcontext current) {
  const auto inputs = Case{.queries = 70, .keys = 300}.training();
  const CurrentContext in_owner(owner);
  PFN_cuStreamCreate_v2000 create_stream = nullptr;
  driver().bind(create_stream, "cuStreamCreate", 2000);
  CUstream stream = nullptr;
  require_success(create_stream(&stream, CU_STREAM_NON_BLOCKING));
  reference::StagedCall staged(inputs);
  staged.reserve_workspace();
  {
    const CurrentContext in_other(current);
    forward(staged.call, stream);
    backward(staged.call, staged.gradients, stream);
    CUcontext found = nullptr;
    require_success(driver().context_get_current(&found));
    CHECK(found == current);
  }
  require_success(driver().stream_synchronize(stream));
  check_closely(inputs, staged.outputs());
}

TEST_CASE("a call runs in its stream's context, and leaves the current one as it was", "[plan]") {
  PFN_cuCtxCreate_v3020 create_context = nullptr;
  PFN_cuCtxDestroy_v4000 destroy_context = nullptr;
  driver().bind(create_context, "cuCtxCreate", 3020);
  driver().bind(destroy_context, "cuCtxDestroy", 4000);
  CUcontext primary = nullptr;
  require_success(driver().primary_context_retain(&primary, 0));

  // The second round shows that no kernel stayed tied to the context that the first destroyed.
  for (int round = 0; round < 2; ++round) {
    CUcontext second = nullptr;
    require_success(create_context(&second, 0, 0));
    require_success(driver().context_pop(&second));
    check_call_across(second, primary);
    check_call_across(primary, second);
    require_success(destroy_context(second));
  }
}

#if CUDA_VERSION >= 12050
// Of all the first device's multiprocessors. The emulator needs none.
CUdevResourceDesc whole_device() {
  if (driver().emulated) return nullptr;
  PFN_cuDeviceGetDevResource_v12040 get_resource = nullptr;
  PFN_cuDevResourceGenerateDesc_v12040 describe_resource = nullptr;
  driver().bind(get_resource, "cuDeviceGetDevResource", 12040);
  driver().bind(describe_resource, "cuDevResourceGenerateDesc", 12040);
  CUdevResource resource{};
  require_success(get_resource(0, &resource, CU_DEV_RESOURCE_TYPE_SM));
  CUdevResourceDesc description = nullptr;
  require_success(describe_resource(&description, &resource, 1));
  return description;
}

TEST_CASE("a call runs on a green context's stream", "[plan]") {
  if (driver().version < 12050) {
    WARN("skipped: the driver has no streams of green contexts");
    return;
  }
  const auto inputs = Case{.queries = 70, .keys = 300}.training();
  reference::StagedCall staged(inputs);
  staged.reserve_workspace();
  PFN_cuGreenCtxCreate_v12040 create_context = nullptr;
  PFN_cuGreenCtxStreamCreate_v12050 create_stream = nullptr;
  driver().bind(create_context, "cuGreenCtxCreate", 12040);
  driver().bind(create_stream, "cuGreenCtxStreamCreate", 12050);
  CUgreenCtx green = nullptr;
  require_success(create_context(&green, whole_device(), 0, CU_GREEN_CTX_DEFAULT_STREAM));
  CUstream stream = nullptr;
  require_success(create_stream(&stream, green, CU_STREAM_NON_BLOCKING, 0));

  forward(staged.call, stream);
  backward(staged.call, staged.gradients, stream);
  require_success(driver().stream_synchronize(stream));
  check_closely(inputs, staged.outputs());
}
#endif

}  // namespace
}  // namespace attnjit::testing
