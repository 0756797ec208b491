// The part of a user's mask and score functions that is baked into kernels.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "attnjit/dtype.hpp"

namespace attnjit::generator {

struct TensorName {
  std::string name;
  DType dtype = DType::f32;
  int rank = 0;

  bool operator==(const TensorName&) const = default;
};

struct ScalarName {
  std::string name;
  bool is_float = false;

  bool operator==(const ScalarName&) const = default;
};

struct FunctionCode {
  std::string mask;  // empty if there is none
  std::string score;
  std::vector<TensorName> tensors;
  std::vector<ScalarName> scalars;

  bool operator==(const FunctionCode&) const = default;
};

// Variants hold code like this, so that copying and comparing them stays cheap.
class SharedCode {
 public:
  SharedCode() = default;

  // Sorts the names. Throws std::invalid_argument for bad ones, and for text past its limit.
  explicit SharedCode(FunctionCode code);

  explicit operator bool() const { return code_ != nullptr; }
  const FunctionCode& operator*() const { return *code_; }
  const FunctionCode* operator->() const { return code_.get(); }

  bool operator==(const SharedCode& other) const {
    return code_ == other.code_ || (code_ && other.code_ && *code_ == *other.code_);
  }

 private:
  std::shared_ptr<const FunctionCode> code_;
};

// Whether the text has this word outside its comments.
bool mentions(std::string_view text, std::string_view word);

// Takes every type's name, as name_of gives it. Throws std::invalid_argument for others.
DType parse_any_dtype(std::string_view text);

void to_json(nlohmann::json& json, const SharedCode& code);
void from_json(const nlohmann::json& json, SharedCode& code);

}  // namespace attnjit::generator
