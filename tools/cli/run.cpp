// attnjit run: attention on the tensors of a safetensors file.

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/call/tensor_names.hpp"
#include "runtime/plan/dispatch.hpp"
#include "runtime/plan/passes.hpp"
#include "runtime/reference/random_inputs.hpp"
#include "runtime/reference/staged_call.hpp"
#include "runtime/support/refuse.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/custom.hpp"
#include "tools/cli/fallback.hpp"
#include "tools/cli/merge_parts.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/safetensors.hpp"

namespace attnjit::cli {
namespace {

using reference::Tensors;
using runtime::refuse;

bool holds_parts(const Tensors& tensors) {
  return tensors.size() == 2 && tensors.contains("out_parts") && tensors.contains("lse_parts");
}

// Ignoring a tensor, such as a misspelt bias, would give a wrong result.
void check_names(const Tensors& tensors) {
  std::vector<std::string> known;
  Attention call;
  runtime::for_each_input(call, [&](const char* name, const Input&) { known.emplace_back(name); });
  known.insert(known.end(), {"grad_out", "grad_lse"});
  for (const std::string name : reference::kDifferentiable) known.push_back("tangent_" + name);
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(runtime::kNamedPrefix) ||
        std::count(known.begin(), known.end(), name) != 0)
      continue;
    refuse(
        "unknown tensor '{}'; expected some of {} and those that a function reads, or else "
        "out_parts and lse_parts alone",
        name, fmt::join(known, ", "));
  }
  for (const char* const name : {"q", "k", "v"}) {
    if (!tensors.contains(name)) refuse("expected the tensors q, k and v, found no {}", name);
  }
  if (tensors.contains("grad_lse") && !tensors.contains("grad_out"))
    refuse("expected grad_out beside grad_lse");
}

// Only its sizes count.
void add_latent_values(Tensors& tensors, std::int64_t size) {
  const auto k = tensors.find("k");
  if (k == tensors.end() || tensors.contains("v"))
    refuse("--value-size: expected a file with k and without v");
  Dims sizes = k->second.sizes;
  if (sizes.size() == 0 || size > sizes[sizes.size() - 1])
    refuse("--value-size: expected no more columns than k has, found {} for the shape {}", size,
           runtime::text_of(sizes));
  sizes[sizes.size() - 1] = size;
  tensors["v"] = reference::HostTensor::unwritten(k->second.dtype, sizes);
}

Tensors read_tensors(const RunOptions& options) {
  const std::string& path = options.input;
  Tensors tensors = read_safetensors(path);
  if (holds_parts(tensors)) return tensors;
  try {
    if (options.value_size) add_latent_values(tensors, *options.value_size);
    mark_named_tensors(tensors, options.call.functions);
    check_names(tensors);
  } catch (const std::invalid_argument& error) {
    refuse("{}: {}", path, error.what());
  }
  return tensors;
}

void announce(const runtime::LoadedKernel& loaded) {
  progress("{} {} in {:.1f} ms", loaded.kernel.entry_point,
           loaded.image.from_cache ? "loaded from the cache" : "compiled",
           1e3 * loaded.image.seconds);
}

// Of the kernels beside the forward.
void announce_derivatives(const reference::Inputs& inputs, const runtime::Shape& shape,
                          const runtime::Plan& plan) {
  const runtime::WantedGradients wanted = runtime::every_gradient(shape);
  runtime::Passes passes;
  const auto add = [&](const runtime::Passes& more) {
    for (const generator::Pass pass : more) passes.add(pass);
  };
  if (inputs.has_backward()) add(runtime::backward_passes(plan.variant, wanted, plan.overrides));
  if (inputs.has_tangents()) add(runtime::jvp_passes(plan.variant));
  if (inputs.has_double_backward()) add(runtime::double_backward_passes(plan.variant, wanted));
  for (const generator::Pass pass : passes) announce(plan.kernel(pass));
}

// Gives the inputs what the flags need and the file lacks. Returns those tensors too, since the
// results mean nothing without them.
Tensors add_drawn_inputs(reference::Inputs& inputs, const runtime::Shape& shape,
                         const RunOptions& options) {
  Tensors drawn;
  if ((options.jvp || options.double_backward) && !inputs.has_tangents())
    drawn = reference::random_tangents(inputs);
  if (options.double_backward && inputs.find("grad_out") == nullptr) {
    const runtime::Form form = shape.out_form("");
    drawn["grad_out"] =
        reference::HostTensor::random(form.dtype, runtime::dims_of(form.extents, form.axes), 999);
  }
  inputs.tensors.insert(drawn.begin(), drawn.end());
  return drawn;
}

void check_against_reference(const reference::Inputs& inputs, const Tensors& outputs,
                             Report& report) {
  const reference::Comparison comparison = reference::compare(inputs, outputs);
  if (!comparison.fault.empty()) throw std::runtime_error("wrong result: " + comparison.fault);
  progress("within rounding of the float64 reference, relative error {:.1e}",
           comparison.relative_error);
  report["relative_error"] = comparison.relative_error;
  if (outputs.contains("grad_q")) report["gradient_error"] = comparison.gradient_error;
  if (inputs.has_tangents()) report["tangent_error"] = comparison.tangent_error;
  if (inputs.has_double_backward())
    report["tangent_gradient_error"] = comparison.tangent_gradient_error;
}

// Nothing is printed before the call has run, so that bad input gets its one message.
Tensors attend(reference::Inputs& inputs, const RunOptions& options, Report& report) {
  Tensors lists = options.sampling ? add_built_lists(inputs, *options.sampling) : Tensors();
  if (options.neighbourhood) lists = add_neighbourhood(inputs, *options.neighbourhood);
  const Attention call = reference::describe(inputs);
  check_sequences(call);
  check_blocks(call);
  const runtime::Shape shape(call);
  const runtime::ContextScope context;
  const runtime::Plan plan = runtime::plan_of(call, shape, runtime::Layout::even_heads, context);
  Tensors drawn = add_drawn_inputs(inputs, shape, options);
  reference::StagedCall staged(inputs, options.keep || options.check);
  staged.run();
  Tensors outputs = staged.outputs();

  const runtime::LoadedKernel& loaded = plan.kernel(generator::Pass::forward);
  announce(loaded);
  announce_derivatives(inputs, shape, plan);
  report.update({{"kernel", loaded.kernel.entry_point},
                 {"family", loaded.kernel.family},
                 {"schedule", loaded.kernel.schedule_text()},
                 {"from_cache", loaded.image.from_cache},
                 {"kernel_seconds", loaded.image.seconds}});
  if (options.check) check_against_reference(inputs, outputs, report);
  if (!options.keep) outputs.erase("keep");
  unmark_named_tensors(outputs);
  outputs.merge(lists);
  outputs.merge(drawn);
  return outputs;
}

}  // namespace

void run(const RunOptions& options) {
  check_output_path(options.output);
  refuse_to_replace(options.input, options.output);
  if (options.keep && options.call.dropout.rate == 0)
    refuse("--keep-mask: expected --dropout above zero");
  reference::Inputs inputs{read_tensors(options), options.call};
  inputs.options.schedule = options.schedule;
  if (inputs.options.out.dtype != DType::f32)
    inputs.options.out.dtype = DType::bf16;  // for q in e4m3
  inputs.values_in_keys = options.value_size.has_value();
  const bool merges = holds_parts(inputs.tensors);
  if (merges && options.has_attention_flags)
    refuse("a file of parts takes no flags but -o and --json");

  const std::string no_gpu = fall_back_to_emulator();
  Report report = Report::object();
  const Tensors outputs = merges ? merge_parts(inputs["out_parts"], inputs["lse_parts"])
                                 : attend(inputs, options, report);
  announce_device(no_gpu, report);
  write_output(options.output, serialise_safetensors(outputs));
  if (options.json) print_report(report, true);
}

}  // namespace attnjit::cli
