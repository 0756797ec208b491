// The attnjit command's subcommands, their own flags, and its exit status.

#include <CLI/CLI.hpp>
#include <cstdio>
#include <new>
#include <stdexcept>

#include "runtime/support/quantity.hpp"
#include "runtime/support/refuse.hpp"
#include "tools/cli/call_flags.hpp"
#include "tools/cli/choice_flags.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/number_flags.hpp"
#include "tools/cli/option_flags.hpp"

namespace attnjit::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

template <class Schedules>
CLI::Option* add_schedule_flag(CLI::App& command, Schedules& schedules) {
  return command.add_option("--schedule", schedules,
                            "Changes to the default schedule, such as block_n=64,stages=2");
}

void add_json_flag(CLI::App& command, bool& json) {
  command.add_flag("--json", json, "Print the result as JSON");
}

void add_kernel_flags(CLI::App& command, KernelOptions& options) {
  add_call_flags(command, options.call);
  command.add_option("--pass", options.pass,
                     "Which kernel: forward (default), dq, dkv, dbias, jvp, d2q, d2kv, ...");
  command.add_option("--arch", options.architecture, "Default: this machine's GPU, else sm_90a");
  add_schedule_flag(command, options.schedule);
  add_json_flag(command, options.json);
}

void add_run(CLI::App& app, RunOptions& options) {
  CLI::App& command = *app.add_subcommand("run", "Run attention on a safetensors file");
  command.add_option("input", options.input, "Holds q, k, v and any optional tensors")->required();
  command
      .add_option("-o,--output", options.output, "Gets out, lse and, given grad_out, the gradients")
      ->required();
  add_option_flags(command, options.call);
  add_count(command, "--value-size", options.value_size,
            "For a file without v: take so many first columns of k", generator::kLargestSize);
  add_build_flag(command, options.sampling, "Build lists from --mask, use them and write them too");
  add_neighbourhood_flag(command, [&options](const std::string& text) {
    options.neighbourhood = text;
  })->excludes("--build-blocks");
  command.add_flag("--jvp", options.jvp, "Run the JVP, on random tangents if the file has none");
  command.add_flag("--double-backward", options.double_backward,
                   "Run the double backward too, on a random grad_out if the file has none");
  command.add_flag("--keep-mask", options.keep, "Also write which weights dropout kept");
  add_schedule_flag(command, options.schedule);
  command.add_flag("--check", options.check, "Compare with float64 attention on the CPU");
  add_json_flag(command, options.json);
  command.callback([&options, &command] {
    for (const CLI::Option* const given : command.parse_order()) {
      const std::string name = given->get_name();
      options.has_attention_flags |= name != "input" && name != "--output" && name != "--json";
    }
    run(options);
  });
}

void add_append(CLI::App& app, AppendOptions& options) {
  CLI::App& command =
      *app.add_subcommand("append", "Append keys and values to a cache in a safetensors file");
  command.add_option("input", options.input, "Holds k, k_cache, and slots or kv_lengths")
      ->required();
  command
      .add_option("-o,--output", options.output,
                  "Gets the caches, and any scales of tokens and q_out")
      ->required();
  command.add_flag("--rotary-interleaved", options.rotary_interleaved,
                   "Rotate neighbouring columns together, instead of the two halves");
  add_json_flag(command, options.json);
  command.callback([&options] { append(options); });
}

void add_generate(CLI::App& app, GenerateOptions& options) {
  CLI::App& command = *app.add_subcommand("generate", "Write a kernel's source, PTX or cubin");
  add_kernel_flags(command, options.kernel);
  add_choice(command, "--emit", {"source", "ptx", "cubin"},
             "Default: by the output's extension, else source",
             [&options](std::size_t /*index*/, std::string_view word) { options.emit = word; });
  command.add_option("-o,--output", options.output, "Default: standard output");
  command.callback([&options] { generate(options); });
}

void add_explain(CLI::App& app, ExplainOptions& options) {
  CLI::App& command =
      *app.add_subcommand("explain", "Show the kernel that a call would get, and why");
  add_kernel_flags(command, options.kernel);
  command.add_option("--svg", options.svg, "Also write the mask's picture to this file")
      ->type_name("FILE");
  const auto add_index = [&](const char* flag, std::int64_t& index, const char* help) {
    const auto set = [&index, flag](const std::string& text) {
      index = parse_number<int>(flag, text, 0, INT32_MAX);
    };
    command.add_option_function<std::string>(flag, set, help)->type_name("N");
  };
  add_index("--draw-batch", options.drawn_batch, "The batch entry to draw; default: 0");
  add_index("--draw-head", options.drawn_head, "The head to draw; default: 0");
  command.callback([&options, &command] {
    options.has_block_size = command.count("--block-size") != 0;
    explain(options);
  });
}

void add_bench(CLI::App& app, BenchOptions& options) {
  CLI::App& command = *app.add_subcommand("bench", "Time a call on the GPU");
  add_call_flags(command, options.call);
  add_schedule_flag(command, options.schedules)->type_name("TEXT, repeatable");
  add_count(command, "--repeats", options.repeats, "Timings to take the median of; default: 15");
  command.add_flag("--backward", options.call.backward, "Time the backward instead of the forward");
  command.add_flag("--jvp", options.jvp, "Time the JVP instead")->excludes("--backward");
  command
      .add_flag("--double-backward", options.double_backward, "Time the double backward instead")
      ->excludes("--backward", "--jvp");
  command.add_flag("--host", options.host, "Time the host's work instead of the kernel")
      ->excludes("--backward", "--jvp", "--double-backward");
  command
      .add_flag("--reuse-plan", options.reuses_plan,
                "Time a later layer of a step, which need not plan")
      ->excludes("--backward", "--jvp", "--double-backward", "--host");
  add_build_flag(command, options.sampling, "Build lists from --mask before the timing")
      ->excludes("--host");
  add_json_flag(command, options.json);
  command.callback([&options] { bench(options); });
}

void add_tune(CLI::App& app, TuneOptions& options) {
  CLI::App& command = *app.add_subcommand("tune", "Find and keep the fastest schedules for a call");
  CLI::Option* const manifest =
      command.add_option("manifest", options.manifest, "A JSON file of calls, in place of flags");
  CLI::Option* const merge =
      command.add_option("--merge", options.merged, "Add these tuning files, and measure nothing")
          ->excludes(manifest);
  CLI::App& call_flags = *command.add_option_group("The call");
  add_call_flags(call_flags, options.call);
  for (CLI::Option* const flag : call_flags.get_options()) {
    if (flag != call_flags.get_help_ptr()) flag->excludes(manifest, merge);
  }
  TuningOptions& tuning = options.tuning;
  command.add_flag("--backward", tuning.backward, "Also tune the backward")->excludes(merge);
  command.add_flag("--dry-run", tuning.dry_run, "List the schedules to try; needs no GPU")
      ->excludes(merge);
  command.add_option("--arch", tuning.architecture, "Default: this machine's GPU, else sm_90a")
      ->needs("--dry-run");
  command.add_option_function<std::string>(
      "-o,--output", [&tuning](const std::string& path) { tuning.file = path; },
      "The tuning file to add to; default: the one that calls read");
  add_json_flag(command, options.json);
  command.callback([&options] { tune(options); });
}

// An unset shell variable must not come to mean the usual cache.
void add_directory_flag(CLI::App& command, const std::string& flag,
                        std::filesystem::path& directory) {
  const auto set = [&directory](const std::string& path) {
    if (path.empty()) runtime::refuse("expected a directory, found an empty name");
    directory = path;
  };
  command.add_option_function<std::string>(flag, set, "Default: the cache that calls write to")
      ->type_name("DIR");
}

void require_one_source(const WarmFlags& flags, const CLI::App& call_flags) {
  const auto given = call_flags.get_options([](const CLI::Option* flag) { return !flag->empty(); });
  if (flags.manifest.has_value() == given.empty()) return;
  runtime::refuse(
      "expected a manifest, or flags that describe a call such as --head-size; found {}",
      given.empty() ? "neither" : "both a manifest and " + given.front()->get_name());
}

void add_warm(CLI::App& app, WarmFlags& flags) {
  CLI::App& command = *app.add_subcommand("warm", "Compile kernels ahead of time");
  WarmOptions& warming = flags.warming;
  command.add_option_function<std::string>(
      "manifest", [&flags](const std::string& path) { flags.manifest = path; },
      "A JSON file of calls, or another cache, in place of flags");
  CLI::App& call_flags = *command.add_option_group("The call");
  add_call_flags(call_flags, flags.call);
  add_schedule_flag(call_flags, flags.call.schedule);
  call_flags.add_flag("--append-kv", flags.appends, "Also warm append_kv for the call's types");
  command.add_option("--arch", warming.architectures, "Default: this machine's GPU, else sm_90a")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_directory_flag(command, "-o,--output", warming.directory);
  command.add_flag("--backward", warming.backward,
                   "Also warm the backward of every call that has one");
  command.add_flag("--jvp", warming.jvp, "Likewise for the JVP");
  command.add_flag("--double-backward", warming.double_backward,
                   "Likewise for the double backward; it includes --backward and --jvp");
  command.add_flag("--dry-run", warming.dry_run, "Only count the kernels");
  add_count(command, "-j,--jobs", warming.jobs, "Compiles at a time; default: one for each core");
  add_json_flag(command, flags.json);
  command.callback([&flags, &call_flags] {
    require_one_source(flags, call_flags);
    warm(flags);
  });
}

void add_cache(CLI::App& app, CacheFlags& flags) {
  CLI::App& command = *app.add_subcommand("cache", "Inspect and tidy compiled kernels");
  command.require_subcommand(1);
  PruneOptions& pruning = flags.pruning;
  const auto add = [&](const char* name, const char* help, void (*act)(const CacheFlags&)) {
    CLI::App* const action = command.add_subcommand(name, help);
    add_directory_flag(*action, "directory", pruning.directory);
    add_json_flag(*action, flags.json);
    return action->callback([&flags, act] { act(flags); });
  };
  add("list", "Show each kernel and its call", list_entries);
  add("stats", "Show counts and sizes", show_statistics);
  add("verify", "Check every entry, and fail if one is damaged", verify_entries);
  CLI::App& prune = *add("prune", "Delete entries; by default, down to the cap", prune_entries);
  add("clear", "Delete all entries", clear_entries);
  prune.add_option_function<std::string>(
      "--max-size",
      [&pruning](const std::string& text) {
        pruning.max_bytes = runtime::parse_size("--max-size", text);
      },
      "Keep the newest that fit, such as 500M");
  prune.add_option_function<std::string>(
      "--max-age",
      [&pruning](const std::string& text) {
        pruning.max_age = runtime::parse_age("--max-age", text);
      },
      "Keep those that are newer, such as 30d");
  prune.add_flag("--damaged", pruning.damaged, "Delete those that fail to verify");
}

int dispatch(int argc, char** argv) {
  CLI::App app("Attention kernels generated for the call at hand", "attnjit");
  app.set_version_flag("--version", "attnjit " ATTNJIT_VERSION);
  app.require_subcommand(0, 1);
  RunOptions run_options;
  AppendOptions append_options;
  GenerateOptions generate_options;
  ExplainOptions explain_options;
  BenchOptions bench_options;
  TuneOptions tune_options;
  WarmFlags warm_flags;
  CacheFlags cache_flags;
  bool doctor_json = false;
  add_run(app, run_options);
  add_append(app, append_options);
  add_generate(app, generate_options);
  add_explain(app, explain_options);
  add_bench(app, bench_options);
  add_tune(app, tune_options);
  add_warm(app, warm_flags);
  add_cache(app, cache_flags);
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
