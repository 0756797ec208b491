#include "tools/cli/option_flags.hpp"

#include <algorithm>
#include <cctype>

#include "generator/select/families.hpp"
#include "runtime/call/options.hpp"
#include "tools/cli/choice_flags.hpp"
#include "tools/cli/custom.hpp"
#include "tools/cli/number_flags.hpp"

namespace attnjit::cli {
namespace {

std::string upper_case(std::string_view word) {
  std::string upper(word);
  for (char& c : upper) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return upper;
}

// Adds one flag, with an overload for each type of option.
struct FlagAdder {
  CLI::App& command;
  std::string flag;
  std::string help;

  template <class Given = std::string, class Parse>
  void add_parser(const std::string& type_name, Parse parse) const {
    CLI::Option* const added = command.add_option_function<Given>(flag, parse, help);
    added->type_name(type_name);
    if (std::is_floating_point_v<Given>) added->check(CLI::Number.description(""));
  }

  template <class Number>
  void add_whole(Number& value, Number least, Number most) const {
    add_parser("N", [&value, flag = flag, least, most](const std::string& text) {
      value = parse_number(flag, text, least, most);
    });
  }

  void add(const runtime::FlagOption& /*option*/, bool& value) const {
    command.add_flag(flag, value, help);
  }

  void add(const runtime::IntegerOption& option, std::int64_t& value) const {
    add_whole(value, option.range.least, option.range.most);
  }

  void add(const runtime::RealOption& /*option*/, std::optional<float>& value) const {
    add_parser<float>("X", [&value](float given) { value = given; });
  }

  void add(const runtime::RateOption& /*option*/, float& value) const {
    add_parser<double>("RATE", [&value](double given) { value = runtime::dropout_rate_of(given); });
  }

  void add(const runtime::PairOption& option, const runtime::PairValue<std::int64_t>& pair) const {
    const std::string form = fmt::format(fmt::runtime(option.one_serves_both ? "{}[,{}]" : "{},{}"),
                                         upper_case(option.words[0]), upper_case(option.words[1]));
    add_parser(form, [option, pair, form, flag = flag](const std::string& text) {
      const auto comma = text.find(',');
      if (comma == std::string::npos && !option.one_serves_both)
        runtime::refuse("{}: expected {}, found '{}'", flag, form, text);
      const auto number = [&](std::string_view part) {
        part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
        return parse_number(flag, part, option.range.least, option.range.most);
      };
      pair.first = number(text.substr(0, comma));
      pair.second = comma == std::string::npos ? pair.first : number(text.substr(comma + 1));
    });
  }

  template <class Enum>
  void add(const runtime::ChoiceOption& option, Enum& value) const {
    add_choice(
        command, flag, {option.words.begin(), option.words.end()}, help,
        [&value](std::size_t index, std::string_view /*word*/) { runtime::choose(value, index); });
  }

  void add(const runtime::OutDtypeOption& /*option*/, Attention& call) const {
    add_parser("TYPE", [&call](const std::string& text) {
      call.out.dtype = generator::parse_out_dtype(text);
    });
  }

  void add(const runtime::CodeOption& /*option*/, std::string& code) const {
    add_parser("CODE", [&code, flag = flag](const std::string& text) {
      // An unset shell variable must not come to mean no mask.
      if (text.empty()) runtime::refuse("{}: expected CUDA C++, found nothing", flag);
      code = text;
    });
  }

  void add(const runtime::FamilyOption& /*option*/, std::string_view& name) const {
    const std::vector<std::string_view> names = generator::family_names();
    // As in every other interface, an empty name forces none.
    add_parser(text_of_choices(names), [&name, names, flag = flag](const std::string& text) {
      if (!text.empty()) name = names[parse_choice(flag, names, text)];
    });
  }
};

}  // namespace

void add_option_flags(CLI::App& command, Attention& call) {
  runtime::for_each_option(call, [&](const auto& option, auto&& value) {
    std::string flag = fmt::format("--{}", option.name);
    std::replace(flag.begin(), flag.end(), '_', '-');
    FlagAdder{command, flag, std::string(option.help)}.add(option, value);
  });
  FlagAdder{command, "--seed", "Dropout's seed; default: 0"}.add_whole<std::uint64_t>(
      call.dropout.seed, 0, UINT64_MAX);
  FlagAdder{command, "--offset", "Dropout's offset; default: 0"}.add_whole<std::uint64_t>(
      call.dropout.offset, 0, UINT64_MAX);
  const auto set_scalars = [&call](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) call.functions.scalars.push_back(parse_scalar(text));
  };
  command
      .add_option_function<std::vector<std::string>>("--scalar", set_scalars,
                                                     "A number that --mask or --score reads")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false);
}

}  // namespace attnjit::cli
