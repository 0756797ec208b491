#include "runtime/masks/read_back.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/cuda/device.hpp"
#include "runtime/support/refuse.hpp"

namespace attnjit::runtime {

std::string read_bytes(const View& view, CUstream stream) {
  std::string bytes(view.bytes, '\0');
  if (bytes.empty()) return bytes;
  if (view.data == nullptr) refuse("{}: expected memory, found a null pointer", view.name);
  if (!device_holding(view.data)) {
    std::memcpy(bytes.data(), view.data, view.bytes);
    return bytes;
  }
  const ContextScope context(stream, view.data);
  driver().check(driver().stream_synchronize(stream), "wait for the stream");
  driver().check(driver().copy_to_host(bytes.data(), device_address(view.data), view.bytes),
                 "copy from the device");
  return bytes;
}

std::vector<std::int32_t> read_numbers(const View& view, CUstream stream) {
  const std::string bytes = read_bytes(view, stream);
  std::vector<std::int32_t> numbers(bytes.size() / sizeof(std::int32_t));
  std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(numbers.data()));
  return numbers;
}

}  // namespace attnjit::runtime
