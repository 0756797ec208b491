#include "tools/cli/call_flags.hpp"

#include "runtime/grids/description.hpp"
#include "tools/cli/choice_flags.hpp"
#include "tools/cli/custom.hpp"
#include "tools/cli/number_flags.hpp"
#include "tools/cli/option_flags.hpp"

namespace attnjit::cli {

CLI::Option* add_build_flag(CLI::App& command, std::optional<Sampling>& sampling,
                            const char* help) {
  const auto set = [&sampling](std::size_t index, std::string_view /*word*/) {
    sampling = index == 0 ? Sampling::every_score : Sampling::five_points;
  };
  return add_choice(command, "--build-blocks", {"exact", "five-points"}, help, set);
}

CLI::Option* add_neighbourhood_flag(CLI::App& command,
                                    const std::function<void(const std::string&)>& set) {
  return command
      .add_option_function<std::string>(
          "--neighbourhood", set,
          "A mask on a grid, such as grid=8x16x16,window=6x8x8; also tile, step, text_before and "
          "text_after")
      ->type_name("SIZES")
      ->excludes("--mask");
}

void add_call_flags(CLI::App& command, runtime::CallDescription& call) {
  using generator::kLargestSize;
  command.add_option("--dtype", call.dtype, "f16, bf16 (default) or f32");
  add_count(command, "--head-size", call.head_size, "1 to 65536; default: 128", kLargestSize);
  add_count(command, "--value-size", call.value_size, "Default: as --head-size", kLargestSize);
  add_count(command, "--batch", call.batch, "Default: 4");
  add_count(command, "--sequences", call.sequences, "Pack so many, in place of --batch");
  add_count(command, "--heads", call.heads, "Default: 16");
  add_count(command, "--kv-heads", call.key_heads, "Default: as --heads");
  add_count(command, "--queries", call.queries, "Default: 4096");
  add_count(command, "--keys", call.keys, "Default: as --queries");
  add_count(command, "--page-size", call.page_size, "Keep keys and values in pages of so many");
  command.add_option("--q-dtype", call.query_dtype,
                     "e4m3, for k and v too; --dtype is the output's");
  command.add_option("--kv-dtype", call.key_dtype, "e4m3, e5m2 or i8; default: as --dtype");
  command.add_flag("--latent", call.values_in_keys, "The values are the first columns of the keys");
  const auto set_tensors = [&call](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      const auto& known = runtime::kOptionalTensors;
      call.with.emplace_back(known.at(parse_choice("--with", known, name)));
    }
  };
  command
      .add_option_function<std::vector<std::string>>("--with", set_tensors,
                                                     "Optional tensors that the call has")
      ->type_name(text_of_choices(runtime::kOptionalTensors))
      ->delimiter(',')
      ->allow_extra_args(false);
  add_option_flags(command, call.options);
  // CLI11 acts on flags in this order, so the functions are known by then.
  command
      .add_option_function<std::string>(
          "--tensors", [&call](const std::string& file) { add_tensors_from(file, call); },
          "A safetensors file of block lists and of what the functions read")
      ->type_name("FILE");
  add_neighbourhood_flag(command, [&call](const std::string& text) {
    blame_neighbourhood([&] { grids::add_neighbourhood(text, call); });
  })->excludes("--queries", "--keys", "--sequences");
}

}  // namespace attnjit::cli
