// What ptxas reports about a cubin.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace attnjit::runtime {

struct Resources {
  int registers = 0;
  int stack_bytes = 0;
  int spilled_bytes = 0;
  std::vector<std::string> warnings;  // such as serialised wgmma
};

Resources read_compile_log(std::string_view log);

}  // namespace attnjit::runtime
