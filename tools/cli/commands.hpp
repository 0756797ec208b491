// The commands, apart from their flags. Bad input throws std::invalid_argument.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "attnjit/cache.hpp"
#include "attnjit/tuning.hpp"
#include "runtime/call/call_description.hpp"

namespace attnjit::cli {

using runtime::CallDescription;

struct RunOptions {
  std::string input;
  std::string output;
  Attention call;  // without tensors
  std::string schedule;
  std::optional<Sampling> sampling;        // if lists are to be built
  std::optional<std::int64_t> value_size;  // if the values are the first columns of the keys
  std::optional<std::string> neighbourhood;
  bool has_attention_flags = false;
  // These two draw what the file lacks for them.
  bool jvp = false;
  bool double_backward = false;
  bool keep = false;
  bool check = false;
  bool json = false;
};

struct AppendOptions {
  std::string input;
  std::string output;
  bool rotary_interleaved = false;
  bool json = false;
};

struct KernelOptions {
  CallDescription call;
  std::string pass = "forward";
  std::string architecture;  // empty for this machine's
  std::string schedule;
  bool json = false;
};

struct ExplainOptions {
  KernelOptions kernel;
  std::string svg;  // a file for the mask's picture
  std::int64_t drawn_batch = 0;
  std::int64_t drawn_head = 0;
  bool has_block_size = false;
};

struct GenerateOptions {
  KernelOptions kernel;
  std::string emit;    // source, ptx or cubin; empty to go by the output's name
  std::string output;  // empty for standard output
};

struct BenchOptions {
  CallDescription call;
  std::vector<std::string> schedules;
  std::optional<Sampling> sampling;  // if lists are to be built before the timing
  int repeats = 15;
  bool jvp = false;
  bool double_backward = false;
  bool reuses_plan = false;
  bool host = false;
  bool json = false;
};

struct TuneOptions {
  CallDescription call;
  std::string manifest;             // in place of the call, unless it is empty
  std::vector<std::string> merged;  // tuning files, in place of either
  TuningOptions tuning;
  bool json = false;
};

struct WarmFlags {
  CallDescription call;
  std::optional<std::string> manifest;  // in place of the call
  WarmOptions warming;
  bool appends = false;  // with the call's types, too
  bool json = false;
};

struct CacheFlags {
  PruneOptions pruning;  // its directory is that of every action
  bool json = false;
};

void run(const RunOptions& options);
void append(const AppendOptions& options);
void generate(const GenerateOptions& options);
void explain(const ExplainOptions& options);
void bench(const BenchOptions& options);
void tune(const TuneOptions& options);
void warm(const WarmFlags& flags);
void list_entries(const CacheFlags& flags);
void show_statistics(const CacheFlags& flags);
void prune_entries(const CacheFlags& flags);
void clear_entries(const CacheFlags& flags);

// Throws std::runtime_error if any is damaged.
void verify_entries(const CacheFlags& flags);

// Whether kernels can run here.
bool doctor(bool json);

}  // namespace attnjit::cli
