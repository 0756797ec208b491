// Outputs that share memory with another tensor.

#include "runtime/call/overlap.hpp"

#include <random>
#include <set>

#include "runtime/reference/staged_call.hpp"
#include "tests/support/attention.hpp"
#include "tests/support/catch.hpp"

namespace attnjit::testing {
namespace {

template <class Tensor>
char* bytes_into(const Tensor& tensor, std::int64_t bytes) {
  return static_cast<char*>(const_cast<void*>(static_cast<const void*>(tensor.data))) + bytes;
}

TEST_CASE("two views share memory exactly if they have a byte in common", "[validation]") {
  std::mt19937 engine(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto below = [&](int count) { return static_cast<std::int64_t>(engine() % count); };
  const std::vector<float> memory(1024);
  const auto draw = [&](std::set<const char*>& bytes) {
    const DType dtype = below(2) == 0 ? DType::f16 : DType::f32;
    const std::int64_t element = generator::bytes_of(dtype);
    const Dims sizes{1 + below(3), 1 + below(4), 1 + below(4)};
    const Dims strides{below(40), below(12), below(3)};
    const char* const first = reinterpret_cast<const char*>(memory.data()) + element * below(30);
    for (std::int64_t i = 0; i < reference::element_count(sizes); ++i) {
      const std::int64_t offset = i / sizes[2] / sizes[1] * strides[0] +
                                  i / sizes[2] % sizes[1] * strides[1] + i % sizes[2] * strides[2];
      for (int byte = 0; byte < element; ++byte) bytes.insert(first + offset * element + byte);
    }
    return runtime::View("t", Input{first, dtype, sizes, strides},
                         {dtype, "brc", runtime::extents_of(sizes, "brc")});
  };
  int shared = 0;
  for (int i = 0; i < 2000; ++i) {
    std::set<const char*> of_a;
    std::set<const char*> of_b;
    const runtime::View a = draw(of_a);
    const runtime::View b = draw(of_b);
    const std::size_t apart = of_a.size() + of_b.size();
    of_a.merge(of_b);
    CAPTURE(i);
    REQUIRE(share_memory(a, b) == (of_a.size() < apart));
    shared += of_a.size() < apart ? 1 : 0;
  }
  CHECK((shared > 400 && shared < 1600));
}

TEST_CASE("large slices of one buffer are apart, until one moves by an element", "[validation]") {
  const Dims sizes{64, 8192, 32, 128};
  const auto slice = [&](std::uintptr_t first) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing reads it
    const auto* const data = reinterpret_cast<const void*>(4096 + 2 * first);
    return runtime::View("t", Input{data, DType::f16, sizes, {8192 * 12288, 12288, 128, 1}},
                         {DType::f16, "brhc", runtime::extents_of(sizes, "brhc")});
  };
  CHECK_FALSE((share_memory(slice(0), slice(4096)) || share_memory(slice(8192), slice(0))));
  CHECK((share_memory(slice(0), slice(4095)) && share_memory(slice(8193), slice(0))));
}

TEST_CASE("every call refuses an output that starts inside another tensor", "[validation]") {
  // With fewer keys, their gradient fits inside grad_out and touches no neighbouring allocation.
  const reference::Inputs inputs = Case{.queries = 8, .keys = 4}.training();
  reference::StagedCall staged(inputs);
  staged.reserve_workspace();
  Attention call = staged.call;
  Gradients gradients = staged.gradients;
  const auto run_backward = [&] { backward(call, gradients); };
  // Where an output runs past the other tensor's end, no third may follow that one.
  const std::string zeros(staged.call.workspace.bytes + 4096, '\0');
  const DeviceBuffer spacious(zeros.data(), zeros.size());

  call.v.data = spacious.data();
  call.out.data = bytes_into(call.v, 128);
  CHECK_THROWS_WITH(forward(call), "out: expected memory of its own, found that of v");
  call = staged.call;
  call.out.data = spacious.data();
  call.lse.data = bytes_into(call.out, 8 * 128 - 4);
  CHECK_THROWS_WITH(forward(call), "out: expected memory of its own, found that of lse");
  call = staged.call;
  gradients.k.data = bytes_into(gradients.out, 16);
  CHECK_THROWS_WITH(run_backward(), "grad_k: expected memory of its own, found that of grad_out");
  gradients = staged.gradients;
  call.q.data = spacious.data();
  call.workspace.data = bytes_into(call.q, 16);
  CHECK_THROWS_WITH(run_backward(), "workspace: expected memory of its own, found that of q");

  call = staged.call;
  call.q.data = spacious.data();
  const std::array parts{Partial{call.q, {call.lse.data, DType::f32, call.lse.sizes}}};
  call.out.data = bytes_into(call.q, 2);
  CHECK_THROWS_WITH(merge(parts, call.out, {}), contains("found that of a part's out"));
}

TEST_CASE("gradients may be slices of one buffer", "[validation]") {
  const reference::Inputs inputs = Case{.queries = 70, .keys = 70}.training();
  reference::StagedCall staged(inputs);
  std::string packed(std::size_t{70} * 3 * 128, '\xff');
  const DeviceBuffer buffer(packed.data(), packed.size());
  const std::array slices{std::pair("grad_q", &staged.gradients.q),
                          std::pair("grad_k", &staged.gradients.k),
                          std::pair("grad_v", &staged.gradients.v)};
  for (std::size_t i = 0; i < slices.size(); ++i) {
    slices.at(i).second->data = static_cast<char*>(buffer.data()) + i * 128;
    slices.at(i).second->strides = {0, 192, 0, 1};
  }
  staged.run();
  Tensors outputs = staged.outputs();
  buffer.copy_to(packed.data());
  for (std::size_t i = 0; i < packed.size() / 128; ++i)
    outputs.at(slices.at(i % 3).first).bytes.replace(i / 3 * 128, 128, packed, i * 128, 128);
  check_closely(inputs, outputs);
}

}  // namespace
}  // namespace attnjit::testing
