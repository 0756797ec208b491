// How a launch gets clusters, and what their blocks know of them.

#include "tests/emulator/small_kernel.hpp"

namespace attnjit::testing::cluster_launch {
namespace {

using runtime::driver;

TEST_CASE("blocks know their place in a cluster of three dimensions", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const runtime::ContextScope context;
  CUkernel kernel = compiled(R"(
      #define READ(name) asm("mov.u32 %0, %%" name ";" : "=r"(*out++))
      #define READ_ALL(name) READ(name ".x"); READ(name ".y"); READ(name ".z")
      extern "C" __global__ void __cluster_dims__(2, 1, 3) test(unsigned* out) {
        if (blockIdx.x != 7 || blockIdx.y != 1 || blockIdx.z != 8) return;
        READ_ALL("clusterid");
        READ_ALL("nclusterid");
        READ_ALL("cluster_ctaid");
        READ_ALL("cluster_nctaid");
        READ("cluster_ctarank");
        READ("cluster_nctarank");
      })");
  Words words(14);
  const DeviceBuffer buffer(words.size() * sizeof words[0]);
  void* address = buffer.data();
  void* argument = &address;
  REQUIRE(driver().launch_kernel(reinterpret_cast<CUfunction>(kernel), 8, 2, 9, 1, 1, 1, 0, nullptr,
                                 &argument, nullptr) == CUDA_SUCCESS);
  buffer.copy_to(words.data());
  CHECK(words == Words{3, 1, 2, 4, 2, 3, 1, 0, 2, 2, 1, 3, 5, 6});
}

TEST_CASE("a cluster's size comes from the launch or the kernel, or is one", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const auto seen = [](unsigned cluster, const std::string& directives) {
    const std::string body = R"(
        barrier.cluster.arrive;
        barrier.cluster.wait;
        mov.pred p, %is_explicit_cluster;
        selp.u32 a, 1, 0, p;
        mov.u32 b, %cluster_nctarank;
        st.global.v2.u32 [words], {a, b};)";
    return SmallKernel{.body = body, .blocks = 16, .cluster = cluster, .directives = directives}
        .run({9, 9});
  };
  CHECK(seen(0, "") == Words{0, 1});
  CHECK(seen(8, ".explicitcluster") == Words{1, 8});
  CHECK(seen(0, ".explicitcluster .reqnctapercluster 2") == Words{1, 2});
  CHECK(seen(2, ".reqnctapercluster 2, 1, 1") == Words{1, 2});
}

TEST_CASE("clusters are held to the driver's limits", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const auto fault = [](unsigned cluster, const std::string& directives) {
    return SmallKernel{.body = "", .blocks = 16, .cluster = cluster, .directives = directives}
        .fault();
  };
  CHECK_THAT(fault(3, ""), contains("do not divide"));
  CHECK_THAT(fault(16, ""), contains("8 blocks at most"));
  CHECK_THAT(fault(4, ".maxclusterrank 2"), contains("2 blocks at most"));
  CHECK_THAT(fault(4, ".reqnctapercluster 2"), contains("the kernel's is 2 x 1 x 1"));
  CHECK_THAT(fault(0, ".explicitcluster"), contains("needs a cluster's dimensions"));
}

TEST_CASE("the driver tells how many clusters run at once", "[emulator]") {
  if (lacks_emulated_hopper()) return;
  const runtime::ContextScope context;
  PFN_cuOccupancyMaxActiveClusters_v11070 count_clusters = nullptr;
  driver().bind(count_clusters, "cuOccupancyMaxActiveClusters", 11070);
  const auto [size, expected] = GENERATE(table<int, int>({{2, 2}, {8, 1}}));
  const SmallKernel kernel{.body = "", .directives = fmt::format(".reqnctapercluster {}", size)};
  const CUlaunchConfig config{16, 1, 1, 32, 1, 1, 0, nullptr, nullptr, 0};
  int count = 0;
  REQUIRE(count_clusters(&count, reinterpret_cast<CUfunction>(load_ptx(kernel.ptx(), "test")),
                         &config) == CUDA_SUCCESS);
  CHECK(count == expected);
}

}  // namespace
}  // namespace attnjit::testing::cluster_launch
