#include "generator/spec/function_code.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

#include "generator/spec/function_tokens.hpp"
#include "generator/spec/variant.hpp"
#include "generator/text/spelling.hpp"
#include "templates/abi/function_inputs.h"

namespace attnjit::generator {
namespace {

constexpr std::size_t kLongestFunction = 1 << 16;
constexpr int kDeepestFunction = 2000;
constexpr std::size_t kLongestName = 64;

template <class... Arguments>
void require(bool holds, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (!holds)
    throw std::invalid_argument(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Stored files hold the text as JSON, and the compiler would stop at a zero byte.
void tidy_text(const char* kind, std::string& text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  require(text.size() <= kLongestFunction, "{} function: expected {} bytes at most, found {}", kind,
          kLongestFunction, text.size());
  require(text.find('\0') == std::string::npos, "{} function: expected text, found a zero byte",
          kind);
  try {
    static_cast<void>(nlohmann::json(text).dump());
  } catch (const nlohmann::json::exception&) {
    require(false, "{} function: expected text in UTF-8", kind);
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  std::erase(text, '\r');
  if (std::ssize(text) <= kDeepestFunction) return;
  const int depth = nesting_of(text);
  require(depth <= kDeepestFunction,
          "{} function: expected {} levels of nesting at most, found {}; brackets count, and so do "
          "chains of prefix operators, casts, conditionals and assignments",
          kind, kDeepestFunction, depth);
}

void check_name(const std::string& name, std::set<std::string>& taken) {
  constexpr std::array<std::string_view, 5> kArguments{"b", "h", "q_idx", "kv_idx", "score"};
  require(!name.empty() && name.size() <= kLongestName && (name[0] < '0' || name[0] > '9') &&
              std::all_of(name.begin(), name.end(), is_in_word),
          "expected a name of up to {} letters, digits and underscores for a function to read, "
          "found '{:.80}'",
          kLongestName, name);
  require(
      std::count(kArguments.begin(), kArguments.end(), name) == 0 && !name.starts_with("attnjit"),
      "{}: expected another name, since functions have one like it already", name);
  require(taken.insert(name).second, "{}: expected one tensor or scalar of that name, found two",
          name);
}

}  // namespace

SharedCode::SharedCode(FunctionCode code) {
  tidy_text("mask", code.mask);
  tidy_text("score", code.score);
  require(!code.mask.empty() || !code.score.empty(),
          "expected a mask or score function to read the named tensors and scalars");
  require(code.tensors.size() <= kernel::kMostFunctionTensors,
          "expected {} named tensors at most, found {}", kernel::kMostFunctionTensors,
          code.tensors.size());
  require(code.scalars.size() <= kernel::kMostFunctionScalars,
          "expected {} named scalars at most, found {}", kernel::kMostFunctionScalars,
          code.scalars.size());
  std::set<std::string> names;
  for (const TensorName& tensor : code.tensors) {
    check_name(tensor.name, names);
    require(tensor.rank >= 0 && tensor.rank <= kernel::kMostFunctionAxes,
            "{}: expected {} axes at most, found {}", tensor.name, kernel::kMostFunctionAxes,
            tensor.rank);
    require(tensor.dtype >= DType::f16 && tensor.dtype <= DType::i64,
            "{}: expected the type f16, bf16, f32, bool, i32 or i64, found {}", tensor.name,
            name_of(tensor.dtype));
  }
  for (const ScalarName& scalar : code.scalars) check_name(scalar.name, names);
  const auto by_name = [](const auto& a, const auto& b) { return a.name < b.name; };
  std::sort(code.tensors.begin(), code.tensors.end(), by_name);
  std::sort(code.scalars.begin(), code.scalars.end(), by_name);
  code_ = std::make_shared<const FunctionCode>(std::move(code));
}

bool mentions(std::string_view text, std::string_view word) {
  while (!text.empty()) {
    if (take_token(text) == word) return true;
  }
  return false;
}

DType parse_any_dtype(std::string_view text) {
  for (const auto& [name, other_name, dtype] : {std::tuple("bool", "boolean", DType::boolean),
                                                {"i32", "int32", DType::i32},
                                                {"i64", "int64", DType::i64}}) {
    if (lower_case(text) == name || lower_case(text) == other_name) return dtype;
  }
  try {
    return parse_dtype(text);
  } catch (const std::invalid_argument&) {
    throw std::invalid_argument(
        fmt::format("expected the type f16, bf16, f32, bool, i32 or i64, found '{:.80}'", text));
  }
}

void to_json(nlohmann::json& json, const SharedCode& code) {
  json = {{"mask", code->mask},
          {"score", code->score},
          {"tensors", nlohmann::json::object()},
          {"scalars", nlohmann::json::object()}};
  for (const auto& [name, dtype, rank] : code->tensors)
    json["tensors"][name] = {{"dtype", name_of(dtype)}, {"rank", rank}};
  for (const auto& [name, is_float] : code->scalars)
    json["scalars"][name] = is_float ? "float" : "int";
}

void from_json(const nlohmann::json& json, SharedCode& code) {
  FunctionCode read{json.at("mask"), json.at("score"), {}, {}};
  for (const auto& [name, tensor] : json.at("tensors").items()) {
    read.tensors.push_back(
        {name, parse_any_dtype(tensor.at("dtype").get<std::string>()), tensor.at("rank")});
  }
  for (const auto& [name, kind] : json.at("scalars").items())
    read.scalars.push_back({name, kind == "float"});
  code = SharedCode(std::move(read));
}

}  // namespace attnjit::generator
