// The attnjit command's flags and exit status.

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <new>
#include <stdexcept>

#include "runtime/quantity.hpp"
#include "runtime/refuse.hpp"
#include "runtime/shape.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/custom.hpp"

namespace attnjit::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

// CLI11 would read 010 as octal, and wrap a negative number.
template <class Number>
Number parse_number(std::string_view flag, std::string_view text, Number least, Number most) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    runtime::refuse("{}: expected a whole number from {} to {}, found '{}'", flag, least, most,
                    text);
  }
  return value;
}

template <class Target>
void add_count(CLI::App& command, const std::string& flag, Target& target,
               const std::string& help) {
  const auto parse = [&target, flag](const std::string& text) {
    target = parse_number<int>(flag, text, 1, runtime::kLongestSequence);
  };
  command.add_option_function<std::string>(flag, parse, help)->type_name("N");
}

void add_bits(CLI::App& command, const std::string& flag, std::uint64_t& target,
              const std::string& help) {
  const auto parse = [&target, flag](const std::string& text) {
    target = parse_number<std::uint64_t>(flag, text, 0, UINT64_MAX);
  };
  command.add_option_function<std::string>(flag, parse, help)->type_name("N");
}

template <class Target>
void add_real(CLI::App& command, const std::string& flag, Target& target, const std::string& help) {
  command
      .add_option_function<float>(
          flag, [&target](float value) { target = value; }, help)
      ->check(CLI::Number.description(""));
}

Window parse_window(std::string_view text) {
  const auto comma = text.find(',');
  if (comma == std::string_view::npos)
    runtime::refuse("--window: expected LEFT,RIGHT, found '{}'", text);
  const auto reach = [](std::string_view part) {
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    return parse_number<std::int64_t>("--window", part, -1, INT64_MAX);
  };
  return {reach(text.substr(0, comma)), reach(text.substr(comma + 1))};
}

void add_custom_flags(CLI::App& command, Attention& call) {
  // An unset shell variable must not come to mean no mask.
  const auto add_function = [&](const char* flag, std::string& code, const char* help) {
    const auto set = [&code, flag](const std::string& text) {
      if (text.empty()) runtime::refuse("{}: expected CUDA C++, found nothing", flag);
      code = text;
    };
    command.add_option_function<std::string>(flag, set, help)->type_name("CODE");
  };
  add_function("--mask", call.functions.mask,
               "True where q_idx sees kv_idx, in batch entry b and head h");
  add_function("--score", call.functions.score, "The new value of score, likewise");
  const auto set_scalars = [&call](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) call.functions.scalars.push_back(parse_scalar(text));
  };
  command
      .add_option_function<std::vector<std::string>>("--scalar", set_scalars,
                                                     "A number that they read")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
  const auto set_block = [&call](const std::string& text) {
    const auto size = [](const std::string& part) {
      return parse_number<int>("--block-size", part, 16, runtime::kLongestSequence);
    };
    call.blocks.query_block = size(text.substr(0, text.find(',')));
    call.blocks.key_block = size(text.substr(text.find(',') + 1));
  };
  command
      .add_option_function<std::string>("--block-size", set_block, "Of block lists; default: 128")
      ->type_name("QUERIES[,KEYS]");
}

CLI::Option* add_build_flag(CLI::App& command, std::optional<Sampling>& sampling,
                            const char* help) {
  const auto set = [&sampling](const std::string& how) {
    sampling = how == "exact" ? Sampling::every_score : Sampling::five_points;
  };
  return command.add_option_function<std::string>("--build-blocks", set, help)
      ->check(CLI::IsMember({"exact", "five-points"}));
}

void add_score_flags(CLI::App& command, Attention& call) {
  const auto set_causal = [&call](const std::string& corner) {
    call.causal = corner == "top-left" ? Causal::top_left : Causal::bottom_right;
  };
  command.add_option_function<std::string>("--causal", set_causal, "Causal mask, and its corner")
      ->check(CLI::IsMember({"top-left", "bottom-right"}));
  const auto set_window = [&call](const std::string& text) { call.window = parse_window(text); };
  command
      .add_option_function<std::string>("--window", set_window, "Keys seen on each side; -1 is all")
      ->type_name("LEFT,RIGHT");
  add_real(command, "--scale", call.scale, "Default: 1/sqrt(head size)");
  add_real(command, "--softcap", call.softcap, "Bound scores by X * tanh(score / X)");
  add_real(command, "--masked-score", call.masked_score, "What key_mask adds, instead of hiding");
  add_real(command, "--dropout", call.dropout.rate, "The rate, from 0 (default) to 1");
  add_bits(command, "--seed", call.dropout.seed, "Dropout's seed; default: 0");
  add_bits(command, "--offset", call.dropout.offset, "Dropout's offset; default: 0");
  command.add_flag("--tf32", call.tf32, "Round the factors of f32 products to 11 bits, for speed");
  add_custom_flags(command, call);
}

void add_family_flag(CLI::App& command, std::string& family) {
  command.add_option("--family", family, "Force a kernel family: pair, hopper or portable");
}

void add_call_flags(CLI::App& command, CallDescription& call) {
  command.add_option("--dtype", call.dtype, "f16, bf16 (default) or f32");
  add_count(command, "--head-size", call.head_size, "1 to 65536; default: 128");
  add_count(command, "--value-size", call.value_size, "Default: as --head-size");
  add_count(command, "--batch", call.batch, "Default: 4");
  add_count(command, "--sequences", call.sequences, "Pack so many, in place of --batch");
  add_count(command, "--heads", call.heads, "Default: 16");
  add_count(command, "--kv-heads", call.key_heads, "Default: as --heads");
  add_count(command, "--queries", call.queries, "Default: 4096");
  add_count(command, "--keys", call.keys, "Default: as --queries");
  command.add_option("--with", call.with, "Optional tensors that the call has")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(std::vector<std::string>(runtime::kOptionalTensors.begin(),
                                                     runtime::kOptionalTensors.end())));
  add_score_flags(command, call.options);
  command
      .add_option_function<std::string>(
          "--tensors", [&call](const std::string& file) { add_tensors_from(file, call); },
          "A safetensors file of block lists and of what the functions read")
      ->type_name("FILE");
  add_family_flag(command, call.family);
}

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
                     "Which kernel: forward (default), dq, dkv, dbias, ...");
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
  add_score_flags(command, options.call);
  add_build_flag(command, options.sampling, "Build lists from --mask, use them and write them too");
  command.add_flag("--keep-mask", options.keep, "Also write which weights dropout kept");
  add_family_flag(command, options.family);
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

void add_generate(CLI::App& app, GenerateOptions& options) {
  CLI::App& command = *app.add_subcommand("generate", "Write a kernel's source, PTX or cubin");
  add_kernel_flags(command, options.kernel);
  command.add_option("--emit", options.emit, "Default: by the output's extension, else source")
      ->check(CLI::IsMember({"source", "ptx", "cubin"}));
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
  command.callback([&options] { explain(options); });
}

void add_bench(CLI::App& app, BenchOptions& options) {
  CLI::App& command = *app.add_subcommand("bench", "Time a call on the GPU");
  add_call_flags(command, options.call);
  add_schedule_flag(command, options.schedules)->type_name("TEXT, repeatable");
  add_count(command, "--repeats", options.repeats, "Timings to take the median of; default: 15");
  command.add_flag("--backward", options.call.backward, "Time the backward instead of the forward");
  command.add_flag("--host", options.host, "Time the host's work instead of the kernel")
      ->excludes("--backward");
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

void add_warm(CLI::App& app, WarmFlags& flags) {
  CLI::App& command = *app.add_subcommand("warm", "Compile a manifest's kernels ahead of time");
  WarmOptions& warming = flags.warming;
  command.add_option("manifest", flags.manifest, "A JSON file of calls, or another cache")
      ->required();
  command.add_option("--arch", warming.architectures, "Default: this machine's GPU, else sm_90a")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_directory_flag(command, "-o,--output", warming.directory);
  command.add_flag("--backward", warming.backward, "Also warm the backward of every call");
  command.add_flag("--dry-run", warming.dry_run, "Only count the kernels");
  add_count(command, "-j,--jobs", warming.jobs, "Compiles at a time; default: one for each core");
  add_json_flag(command, flags.json);
  command.callback([&flags] { warm(flags); });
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
  GenerateOptions generate_options;
  ExplainOptions explain_options;
  BenchOptions bench_options;
  TuneOptions tune_options;
  WarmFlags warm_flags;
  CacheFlags cache_flags;
  bool doctor_json = false;
  add_run(app, run_options);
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
