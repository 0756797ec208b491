// The safetensors format: the length of a JSON header in 8 bytes, the header, then the data.
#pragma once

#include <string>
#include <string_view>

#include "runtime/reference/host_tensor.hpp"

namespace attnjit::cli {

using reference::Tensors;

// Throws std::invalid_argument, saying what is wrong with the file.
Tensors parse_safetensors(std::string_view file);

// Likewise, naming the file too.
Tensors read_safetensors(const std::string& path);

std::string serialise_safetensors(const Tensors& tensors);

}  // namespace attnjit::cli
