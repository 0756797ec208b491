// The attnjit command's flags and exit status.

#include <CLI/CLI.hpp>
#include <cstdio>
#include <new>
#include <stdexcept>

#include "runtime/problem.hpp"
#include "tools/cli/commands.hpp"

namespace attnjit::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

// CLI11 would read 010 as octal.
template <class Target>
CLI::Option* add_count(CLI::App& command, const std::string& flag, Target& target,
                       const std::string& help, std::int64_t most = runtime::kLongestSequence) {
  const auto parse = [&target, flag, most](const std::string& text) {
    const bool digits = !text.empty() && text.size() < 18 &&
                        text.find_first_not_of("0123456789") == std::string::npos;
    const std::int64_t value = digits ? std::stoll(text) : 0;
    if (value < 1 || value > most) {
      throw std::invalid_argument(flag + ": expected a whole number from 1 to " +
                                  std::to_string(most) + ", found '" + text + "'");
    }
    target = static_cast<int>(value);
  };
  return command.add_option_function<std::string>(flag, parse, help)->type_name("N");
}

void add_score_flags(CLI::App& command, Causal& causal, std::optional<float>& scale) {
  const auto set_causal = [&causal](const std::string& corner) {
    causal = corner == "top-left" ? Causal::top_left : Causal::bottom_right;
  };
  command.add_option_function<std::string>("--causal", set_causal, "Causal mask, and its corner")
      ->check(CLI::IsMember({"top-left", "bottom-right"}));
  command
      .add_option_function<float>(
          "--scale", [&scale](float value) { scale = value; }, "Default: 1/sqrt(head size)")
      ->check(CLI::Number.description(""));
}

void add_call_flags(CLI::App& command, CallOptions& call) {
  command.add_option("--dtype", call.dtype, "f16 or bf16 (default)");
  add_count(command, "--head-size", call.head_size, "64, 128 (default) or 256");
  add_count(command, "--batch", call.batch, "Default: 4");
  add_count(command, "--heads", call.heads, "Default: 16");
  add_count(command, "--kv-heads", call.key_heads, "Default: as --heads");
  add_count(command, "--queries", call.queries, "Default: 4096");
  add_count(command, "--keys", call.keys, "Default: as --queries");
  add_score_flags(command, call.causal, call.scale);
}

template <class Schedules>
CLI::Option* add_schedule_flag(CLI::App& command, Schedules& schedules) {
  return command.add_option("--schedule", schedules,
                            "Changes to the shipped schedule, such as block_n=64,stages=2");
}

void add_json_flag(CLI::App& command, bool& json) {
  command.add_flag("--json", json, "Print the result as JSON");
}

void add_kernel_flags(CLI::App& command, KernelOptions& options) {
  add_call_flags(command, options.call);
  command.add_option("--arch", options.architecture, "Default: this machine's GPU, else sm_90a");
  add_schedule_flag(command, options.schedule);
  add_json_flag(command, options.json);
}

void add_run(CLI::App& app, RunOptions& options) {
  CLI::App& command = *app.add_subcommand("run", "Run attention on a safetensors file");
  command.add_option("input", options.input, "Holds q, k and v")->required();
  command.add_option("-o,--output", options.output, "Gets out and lse")->required();
  add_score_flags(command, options.causal, options.scale);
  add_schedule_flag(command, options.schedule);
  command.add_flag("--check", options.check, "Compare with float64 attention on the CPU");
  add_json_flag(command, options.json);
  command.callback([&options] { run(options); });
}

void add_generate(CLI::App& app, GenerateOptions& options) {
  CLI::App& command = *app.add_subcommand("generate", "Write a kernel's source, PTX or cubin");
  add_kernel_flags(command, options.kernel);
  command.add_option("--emit", options.emit, "Default: by the output's extension, else source")
      ->check(CLI::IsMember({"source", "ptx", "cubin"}));
  command.add_option("-o,--output", options.output, "Default: standard output");
  command.callback([&options] { generate(options); });
}

void add_explain(CLI::App& app, KernelOptions& options) {
  CLI::App& command = *app.add_subcommand("explain", "Show the kernel that a call would get");
  add_kernel_flags(command, options);
  command.callback([&options] { explain(options); });
}

void add_bench(CLI::App& app, BenchOptions& options) {
  CLI::App& command = *app.add_subcommand("bench", "Time a call on the GPU");
  add_call_flags(command, options.call);
  add_schedule_flag(command, options.schedules)->type_name("TEXT, repeatable");
  add_count(command, "--repeats", options.repeats, "Timings to take the median of; default: 15");
  command.add_flag("--host", options.host, "Time the host's work instead of the kernel");
  add_json_flag(command, options.json);
  command.callback([&options] { bench(options); });
}

int dispatch(int argc, char** argv) {
  CLI::App app("Attention kernels generated for the call at hand", "attnjit");
  app.set_version_flag("--version", "attnjit " ATTNJIT_VERSION);
  app.require_subcommand(0, 1);
  RunOptions run_options;
  GenerateOptions generate_options;
  KernelOptions explain_options;
  BenchOptions bench_options;
  bool doctor_json = false;
  add_run(app, run_options);
  add_generate(app, generate_options);
  add_explain(app, explain_options);
  add_bench(app, bench_options);
  CLI::App& doctor_command = *app.add_subcommand("doctor", "Check the GPU, NVRTC and the cache");
  add_json_flag(doctor_command, doctor_json);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(std::string(error.what()) + " (see --help)");
  }
  if (app.get_subcommands().empty()) throw std::invalid_argument("expected a command (see --help)");
  return doctor_command.parsed() && !doctor(doctor_json) ? kFailure : 0;
}

int fail(const char* message, int status) {
  std::fprintf(stderr, "attnjit: error: %s\n", message);
  return status;
}

}  // namespace
}  // namespace attnjit::cli

int main(int argc, char** argv) {
  using namespace attnjit::cli;
  try {
    const int status = dispatch(argc, argv);
    return std::fflush(stdout) == 0 ? status : fail("cannot write to standard output", kFailure);
  } catch (const std::invalid_argument& error) {
    return fail(error.what(), kBadInput);
  } catch (const std::bad_alloc&) {
    return fail("out of host memory", kFailure);
  } catch (const std::exception& error) {
    return fail(error.what(), kFailure);
  }
}
