#include "tools/cli/safetensors.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <system_error>
#include <vector>

#include "cache/files.hpp"
#include "generator/spec/variant.hpp"

namespace attnjit::cli {
namespace {

using nlohmann::json;
using reference::HostTensor;

constexpr std::uint64_t kLargestHeader = 100'000'000;  // the format's own limit
constexpr int kDeepestNesting = 8;
constexpr std::array<std::pair<DType, std::string_view>, 9> kTypeNames{{{DType::f16, "F16"},
                                                                        {DType::bf16, "BF16"},
                                                                        {DType::f32, "F32"},
                                                                        {DType::boolean, "BOOL"},
                                                                        {DType::i32, "I32"},
                                                                        {DType::i64, "I64"},
                                                                        {DType::e4m3, "F8_E4M3"},
                                                                        {DType::e5m2, "F8_E5M2"},
                                                                        {DType::i8, "I8"}}};

[[noreturn]] void refuse(const std::string& message) { throw std::invalid_argument(message); }

// What people most often pass by mistake.
std::string_view likely_format(std::string_view file) {
  if (file.starts_with("PK\x03\x04")) return "a zip archive, as torch.save and numpy.savez write";
  if (file.starts_with("\x93NUMPY")) return "a NumPy array";
  if (file.starts_with("version https://git-lfs")) return "a Git LFS pointer";
  return {};
}

json parse_header(std::string_view text) {
  std::set<std::string> names;
  const auto watch = [&](int depth, json::parse_event_t event, const json& value) {
    if (depth > kDeepestNesting) refuse("its header is nested too deeply");
    if (depth == 1 && event == json::parse_event_t::key &&
        !names.insert(value.get<std::string>()).second) {
      refuse(fmt::format("its header names {} twice", value.dump()));
    }
    return true;
  };
  json header = json::parse(text, watch, false);
  if (!header.is_object()) refuse("not a safetensors file: its header is not a JSON object");
  return header;
}

std::vector<std::int64_t> numbers_of(const std::string& name, const json& entry,
                                     const char* field) {
  const auto is_count = [](const json& n) {
    return n.is_number_unsigned() && n.get<std::int64_t>() >= 0;
  };
  const json list = entry.value(field, json());
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_count)) {
    refuse(
        fmt::format("{}: expected {} to be a list of counts, found {}", name, field, list.dump()));
  }
  return list.get<std::vector<std::int64_t>>();
}

DType dtype_of(const std::string& name, const json& entry) {
  const json found = entry.value("dtype", json());
  for (const auto& [dtype, type_name] : kTypeNames) {
    if (found == std::string(type_name)) return dtype;
  }
  refuse(
      fmt::format("{}: expected the type F16, BF16, F32, F8_E4M3, BOOL, I8, I32 or I64, found {}",
                  name, found.dump()));
}

HostTensor parse_tensor(const std::string& name, const json& entry, std::string_view data) {
  if (!entry.is_object()) refuse(fmt::format("{}: expected a tensor's description", name));
  const DType dtype = dtype_of(name, entry);
  const auto shape = numbers_of(name, entry, "shape");
  const auto offsets = numbers_of(name, entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    refuse(fmt::format("{}: expected data_offsets to be a start and an end", name));
  }
  if (offsets[1] > std::ssize(data)) {
    refuse(
        fmt::format("the file is truncated: {} ends at byte {} of the data, and only {} are there",
                    name, offsets[1], data.size()));
  }
  double bytes = generator::bytes_of(dtype);  // exact up to any file's size, and cannot wrap
  for (const std::int64_t size : shape) bytes *= static_cast<double>(size);
  if (bytes != static_cast<double>(offsets[1] - offsets[0])) {
    refuse(fmt::format("{}: expected {:.0f} bytes for the shape [{}], found {}", name, bytes,
                       fmt::join(shape, ", "), offsets[1] - offsets[0]));
  }
  return {dtype, Dims(shape), std::string(data.substr(offsets[0], offsets[1] - offsets[0]))};
}

// The format lets no byte belong to two tensors, or to none.
void check_coverage(std::vector<std::vector<std::int64_t>> ranges, std::int64_t data_bytes) {
  std::sort(ranges.begin(), ranges.end());
  ranges.push_back({data_bytes, data_bytes});
  std::int64_t end = 0;
  for (const auto& range : ranges) {
    if (range[0] != end) {
      refuse(fmt::format("the file is damaged: byte {} of the data belongs to {}",
                         std::min(range[0], end), range[0] < end ? "two tensors" : "no tensor"));
    }
    end = range[1];
  }
}

}  // namespace

Tensors parse_safetensors(std::string_view file) {
  if (const std::string_view format = likely_format(file); !format.empty()) {
    refuse(fmt::format("not a safetensors file: it looks like {}", format));
  }
  std::uint64_t header_bytes = 0;
  if (file.size() < sizeof header_bytes) {
    refuse(fmt::format("the file is truncated: it has only {} bytes", file.size()));
  }
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  file.remove_prefix(sizeof header_bytes);
  if (header_bytes > kLargestHeader) {
    refuse("not a safetensors file: it does not start with the length of a header");
  }
  if (header_bytes > file.size()) {
    refuse(fmt::format("the file is truncated: its header takes {} bytes, and only {} are there",
                       header_bytes, file.size()));
  }

  Tensors tensors;
  std::vector<std::vector<std::int64_t>> ranges;
  const std::string_view data = file.substr(header_bytes);
  const json header = parse_header(file.substr(0, header_bytes));
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    tensors[name] = parse_tensor(name, entry, data);
    ranges.push_back(numbers_of(name, entry, "data_offsets"));
  }
  check_coverage(std::move(ranges), std::ssize(data));
  return tensors;
}

Tensors read_safetensors(const std::string& path) {
  try {
    return parse_safetensors(cache::read_file(path));
  } catch (const std::system_error& error) {
    refuse(error.what());
  } catch (const std::invalid_argument& error) {
    refuse(fmt::format("{}: {}", path, error.what()));
  }
}

std::string serialise_safetensors(const Tensors& tensors) {
  json header = json::object();
  std::size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    for (const auto& [dtype, type_name] : kTypeNames) {
      if (dtype == tensor.dtype) header[name]["dtype"] = type_name;
    }
    header[name]["shape"] = std::vector(tensor.sizes.begin(), tensor.sizes.end());
    header[name]["data_offsets"] = {offset, offset + tensor.bytes.size()};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // aligns the data for readers that map the file

  const std::uint64_t header_bytes = text.size();
  std::string file(reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes);
  file.reserve(file.size() + text.size() + offset);
  file += text;
  for (const auto& [name, tensor] : tensors) file += tensor.bytes;
  return file;
}

}  // namespace attnjit::cli
