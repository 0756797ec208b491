#include "tools/cli/call_flags.hpp"

#include <fmt/ranges.h>

#include "generator/select/families.hpp"
#include "tools/cli/custom.hpp"
#include "tools/cli/number_flags.hpp"

namespace attnjit::cli {
namespace {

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

// Without a comma, both are the same.
std::pair<std::int64_t, std::int64_t> parse_pair(std::string_view flag, std::string_view text,
                                                 std::int64_t least, std::int64_t most) {
  const auto number = [&](std::string_view part) {
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    return parse_number(flag, part, least, most);
  };
  const auto comma = text.find(',');
  return {number(text.substr(0, comma)), number(text.substr(comma + 1))};
}

Window parse_window(std::string_view text) {
  if (text.find(',') == std::string_view::npos)
    runtime::refuse("--window: expected LEFT,RIGHT, found '{}'", text);
  const auto [left, right] = parse_pair("--window", text, -1, INT64_MAX);
  return {left, right};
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
    std::tie(call.blocks.query_block, call.blocks.key_block) =
        parse_pair("--block-size", text, 16, runtime::kLongestSequence);
  };
  command
      .add_option_function<std::string>("--block-size", set_block, "Of block lists; default: 128")
      ->type_name("QUERIES[,KEYS]");
}

}  // namespace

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
  const auto set_diagonal = [&call](const std::string& text) {
    constexpr std::int64_t kMost = runtime::kLongestSequence;
    call.diagonal = parse_number("--diagonal", text, -kMost, kMost);
  };
  command
      .add_option_function<std::string>("--diagonal", set_diagonal,
                                        "Move the band and ALiBi so many keys later; default: 0")
      ->type_name("N");
  add_real(command, "--scale", call.scale, "Default: 1/sqrt(head size)");
  add_real(command, "--softcap", call.softcap, "Bound scores by X * tanh(score / X)");
  add_real(command, "--masked-score", call.masked_score, "What key_mask adds, instead of hiding");
  const auto set_rate = [&call](double rate) {
    call.dropout.rate = runtime::dropout_rate_of(rate);
  };
  command.add_option_function<double>("--dropout", set_rate, "The rate, from 0 (default) to 1")
      ->check(CLI::Number.description(""));
  add_bits(command, "--seed", call.dropout.seed, "Dropout's seed; default: 0");
  add_bits(command, "--offset", call.dropout.offset, "Dropout's offset; default: 0");
  command.add_flag("--tf32", call.tf32, "Round the factors of f32 products to 11 bits, for speed");
  const auto set_out = [&call](const std::string& text) {
    call.out.dtype = generator::parse_out_dtype(text);
  };
  command.add_option_function<std::string>("--out-dtype", set_out,
                                           "f32; default: the inputs' type");
  add_count(command, "--splits", call.splits, "Cut each sequence's keys into so many parts");
  command.add_flag("--batch-invariant", call.batch_invariant,
                   "Give each sequence the same bits in any batch");
  add_custom_flags(command, call);
}

void add_family_flag(CLI::App& command, std::string& family) {
  command.add_option(
      "--family", family,
      fmt::format("Force a kernel family: {}", fmt::join(generator::family_names(), ", ")));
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
  command.add_option("--kv-dtype", call.key_dtype, "e4m3 or i8; default: as --dtype");
  command.add_option("--with", call.with, "Optional tensors that the call has")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(std::vector<std::string>(runtime::kOptionalTensors.begin(),
                                                     runtime::kOptionalTensors.end())));
  add_score_flags(command, call.options);
  // CLI11 acts on flags in this order, so the functions are known by then.
  command
      .add_option_function<std::string>(
          "--tensors", [&call](const std::string& file) { add_tensors_from(file, call); },
          "A safetensors file of block lists and of what the functions read")
      ->type_name("FILE");
  add_family_flag(command, call.family);
}

}  // namespace attnjit::cli
