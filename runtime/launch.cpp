#include "runtime/launch.hpp"

#include <algorithm>
#include <cmath>

#include "templates/helper_arguments.h"

namespace attnjit::runtime {

void launch(const LoadedKernel& loaded, std::int64_t blocks, const void* arguments,
            CUstream stream) {
  void* parameter = const_cast<void*>(arguments);
  driver().check(driver().launch_kernel(reinterpret_cast<CUfunction>(loaded.handle), blocks, 1, 1,
                                        loaded.kernel.threads, 1, 1, loaded.kernel.shared_bytes,
                                        stream, &parameter, nullptr),
                 "run the attention kernel");
}

void launch_early(const LoadedKernel& loaded, std::int64_t blocks, const void* arguments,
                  CUstream stream) {
  constexpr int kFirstToCapture = 12030;  // older drivers cannot put such a launch in a graph
  if (loaded.kernel.variant.architecture.capability < 90 || driver().version < kFirstToCapture)
    return launch(loaded, blocks, arguments, stream);
  CUlaunchAttribute overlap{};
  overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{static_cast<unsigned>(blocks),
                              1,
                              1,
                              static_cast<unsigned>(loaded.kernel.threads),
                              1,
                              1,
                              static_cast<unsigned>(loaded.kernel.shared_bytes),
                              stream,
                              &overlap,
                              1};
  void* parameter = const_cast<void*>(arguments);
  driver().check(driver().launch_with_attributes(
                     &config, reinterpret_cast<CUfunction>(loaded.handle), &parameter, nullptr),
                 "run the attention kernel");
}

void launch_over_rows(const Device& device, generator::Pass pass, double rows,
                      const void* arguments, CUstream stream) {
  constexpr double kBlocksPerMultiprocessor = 8;
  if (rows == 0) return;
  const double blocks = std::min(std::ceil(rows / kernel::kHelperWarps),
                                 kBlocksPerMultiprocessor * device.multiprocessors);
  launch(Plan(device).kernel(pass), static_cast<std::int64_t>(blocks), arguments, stream);
}

void fill_with_zeros(const View& view, CUstream stream) {
  if (view.bytes == 0) return;
  driver().check(driver().fill(device_address(view.data), 0, view.bytes, stream),
                 "clear an output");
}

}  // namespace attnjit::runtime
