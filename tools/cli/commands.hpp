// The commands, apart from their flags. Bad input throws std::invalid_argument.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "attnjit/attnjit.hpp"

namespace attnjit::cli {

// A call described by flags alone.
struct CallOptions {
  std::string dtype = "bf16";
  std::int64_t head_size = 128;
  std::int64_t batch = 4;
  std::int64_t heads = 16;
  std::optional<std::int64_t> key_heads;
  std::int64_t queries = 4096;
  std::optional<std::int64_t> keys;
  std::optional<std::int64_t> value_size;
  std::vector<std::string> tensors;  // optional ones, by name
  std::string family;
  Attention options;  // without tensors

  // With no memory behind it.
  [[nodiscard]] Attention call() const;
};

struct RunOptions {
  std::string input;
  std::string output;
  Attention call;  // without tensors
  std::string family;
  std::string schedule;
  bool has_attention_flags = false;
  bool keep = false;
  bool check = false;
  bool json = false;
};

struct KernelOptions {
  CallOptions call;
  std::string pass = "forward";
  std::string architecture;  // empty for this machine's
  std::string schedule;
  bool json = false;
};

struct GenerateOptions {
  KernelOptions kernel;
  std::string emit;    // source, ptx or cubin; empty to go by the output's name
  std::string output;  // empty for standard output
};

struct BenchOptions {
  CallOptions call;
  std::vector<std::string> schedules;
  int repeats = 15;
  bool backward = false;
  bool host = false;
  bool json = false;
};

void run(const RunOptions& options);
void generate(const GenerateOptions& options);
void explain(const KernelOptions& options);
void bench(const BenchOptions& options);

// Whether kernels can run here.
bool doctor(bool json);

}  // namespace attnjit::cli
