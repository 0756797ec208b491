// attnjit append: append_kv on the tensors of a safetensors file.

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "attnjit/device_buffer.hpp"
#include "runtime/call/tensor_names.hpp"
#include "runtime/call/views/append_views.hpp"
#include "runtime/support/refuse.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/fallback.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/safetensors.hpp"

namespace attnjit::cli {
namespace {

void check_append_names(const Tensors& tensors, const std::string& path) {
  std::vector<std::string_view> known;
  Append call;
  runtime::for_each_tensor(call, [&](const char* name, const auto&) { known.emplace_back(name); });
  std::erase(known, "q_out");
  for (const auto& [name, tensor] : tensors) {
    if (std::count(known.begin(), known.end(), name) == 0)
      runtime::refuse("{}: unknown tensor '{}'; expected some of {}", path, name,
                      fmt::join(known, ", "));
  }
  for (const char* const name : {"k", "k_cache"}) {
    if (!tensors.contains(name))
      runtime::refuse("{}: expected the tensors k and k_cache, found no {}", path, name);
  }
}

}  // namespace

void append(const AppendOptions& options) {
  check_output_path(options.output);
  refuse_to_replace(options.input, options.output);
  Tensors tensors = read_safetensors(options.input);
  check_append_names(tensors, options.input);
  if (const auto q = tensors.find("q"); q != tensors.end()) tensors["q_out"] = q->second;

  const std::string no_gpu = fall_back_to_emulator();
  Append call{.rotary_interleaved = options.rotary_interleaved};
  std::map<std::string, DeviceBuffer> buffers;
  runtime::for_each_tensor(call, [&](const char* name, auto& staged) {
    const auto found = tensors.find(name);
    if (found == tensors.end()) return;
    const auto& [dtype, sizes, bytes] = found->second;
    staged = {buffers.try_emplace(name, bytes.data(), bytes.size()).first->second.data(), dtype,
              sizes};
  });
  append_kv(call);

  std::vector<std::string> written{"k_cache", "v_cache", "q_out"};
  if (runtime::AppendViews(call).has_token_scales)
    written.insert(written.end(), {"k_scale", "v_scale"});
  Tensors outputs;
  for (const std::string& name : written) {
    if (tensors.contains(name))
      buffers.at(name).copy_to((outputs[name] = std::move(tensors[name])).bytes.data());
  }
  Report report = Report::object();
  announce_device(no_gpu, report);
  write_output(options.output, serialise_safetensors(outputs));
  if (options.json) print_report(report, true);
}

}  // namespace attnjit::cli
