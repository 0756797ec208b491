#include "tools/cli/merge_parts.hpp"

#include <vector>

#include "attnjit/attnjit.hpp"
#include "attnjit/device_buffer.hpp"
#include "runtime/call/view.hpp"
#include "runtime/support/refuse.hpp"
#include "templates/abi/helper_arguments.h"

namespace attnjit::cli {
namespace {

using reference::HostTensor;

// A stack of parts on the device, and room for one more.
class Stack {
 public:
  explicit Stack(const HostTensor& tensor)
      : merged_(HostTensor::unwritten(
            tensor.dtype, Dims(std::span(tensor.sizes.begin() + 1, tensor.sizes.end())))),
        parts_(tensor.bytes.data(), tensor.bytes.size()),
        result_(merged_.bytes.size()) {}

  [[nodiscard]] Input part(std::size_t index) const {
    return {static_cast<const char*>(parts_.data()) + index * merged_.bytes.size(), merged_.dtype,
            merged_.sizes};
  }

  [[nodiscard]] Output result() const { return {result_.data(), merged_.dtype, merged_.sizes}; }

  HostTensor fetch() {
    result_.copy_to(merged_.bytes.data());
    return merged_;
  }

 private:
  HostTensor merged_;
  DeviceBuffer parts_;
  DeviceBuffer result_;
};

}  // namespace

reference::Tensors merge_parts(const HostTensor& outs, const HostTensor& lses) {
  const std::int64_t count = outs.sizes.size() > 0 ? outs.sizes[0] : 0;
  if (count < 1 || count > kernel::kMostParts || lses.sizes.size() == 0 || lses.sizes[0] != count) {
    runtime::refuse(
        "expected out_parts and lse_parts to stack the same 1 to {} parts, found the shapes {} and "
        "{}",
        kernel::kMostParts, runtime::text_of(outs.sizes), runtime::text_of(lses.sizes));
  }
  Stack out(outs);
  Stack lse(lses);
  std::vector<Partial> parts(count);
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = {out.part(i), lse.part(i)};
  merge(parts, out.result(), lse.result());
  return {{"out", out.fetch()}, {"lse", lse.fetch()}};
}

}  // namespace attnjit::cli
