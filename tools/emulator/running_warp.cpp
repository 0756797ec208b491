#include "tools/emulator/running_warp.hpp"

#include <algorithm>

#include "tools/emulator/fault.hpp"

namespace attnjit::emulator {
namespace {

constexpr int kSliceLength = 1000;
constexpr int kSlicesOfRest = 8;
constexpr int kRegistersPerMultiprocessor = 65536;

std::uint64_t special_register(std::string_view name, const Launch& launch,
                               const Extent& block_index, unsigned thread) {
  if (name == "%laneid") return thread % kWarpSize;
  const std::size_t axis = std::string_view("xyz").find(name.back());
  const std::string_view vector = axis < 3 ? name.substr(0, name.size() - 2) : "";
  if (vector == "%tid") return index_in(launch.block, thread)[axis];
  if (vector == "%ntid") return launch.block[axis];
  if (vector == "%ctaid") return block_index[axis];
  if (vector == "%nctaid") return launch.grid[axis];
  const Extent cluster = launch.cluster_extent();
  if (vector == "%clusterid") return quotient(block_index, cluster)[axis];
  if (vector == "%nclusterid") return quotient(launch.grid, cluster)[axis];
  if (vector == "%cluster_ctaid") return modulo(block_index, cluster)[axis];
  if (vector == "%cluster_nctaid") return cluster[axis];
  if (name == "%cluster_ctarank") return number_in(cluster, modulo(block_index, cluster));
  if (name == "%cluster_nctarank") return volume(cluster);
  if (name == "%is_explicit_cluster") return launch.has_clusters() ? 1 : 0;
  throw Fault(CUDA_ERROR_INVALID_PTX, "unknown register {}", name);
}

LaneMask passing_guard(const Warp& warp, const Operand& guard, LaneMask lanes) {
  if (guard.registers.empty()) return lanes;
  LaneMask set = 0;
  for_each_lane(lanes,
                [&](int lane) { set |= (warp.registers[guard.registers[0]][lane] & 1) << lane; });
  return guard.negated ? lanes & ~set : set;
}

}  // namespace

RunningWarp::RunningWarp(const Launch& launch, const Extent& block_index, Block& block, int index)
    : kernel_(launch.kernel), warp_(block, index) {
  const Function& function = kernel_.function;
  const unsigned first_thread = index * kWarpSize;
  warp_.live =
      ~LaneMask{0} >> (kWarpSize - std::min<unsigned>(block.threads - first_thread, kWarpSize));
  warp_.register_allowance =
      std::min(256, kRegistersPerMultiprocessor / static_cast<int>(function.most_threads) / 8 * 8);
  warp_.local.fill(std::vector(function.local_bytes, std::byte{0xff}));

  Lanes unwritten;
  unwritten.fill(~std::uint64_t{0});
  warp_.registers.assign(function.register_count, unwritten);
  for (const Preset& preset : function.presets) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      warp_.registers[preset.target][lane] =
          preset.special.empty()
              ? preset.value
              : special_register(preset.special, launch, block_index, first_thread + lane);
    }
  }
  block.cluster.warps.push_back(&warp_);
  add_path(0, warp_.live);
}

bool RunningWarp::run_slice() {
  if (resting_slices_ > 0) {
    --resting_slices_;
    return true;
  }
  int done = 0;
  LaneMask spinning = 0;
  for (std::size_t path = 0; path < paths_.size() && done < kSliceLength;) {
    const LaneMask lanes = paths_[path].lanes;
    const Outcome outcome = (lanes & spinning) != 0 ? Outcome::stall : step(path);
    if (outcome == Outcome::spin) spinning |= lanes;
    if (outcome == Outcome::rest) resting_slices_ = kSlicesOfRest;
    if (outcome == Outcome::yield || outcome == Outcome::rest) return true;
    path = outcome == Outcome::stall ? path + 1 : 0;
    done += outcome == Outcome::stall ? 0 : 1;
  }
  return done > 0;
}

Outcome RunningWarp::step(std::size_t path_index) {
  const auto [index, lanes] = paths_[path_index];
  const Statement& statement = kernel_.function.statements[index];
  const LaneMask active = passing_guard(warp_, statement.guard, lanes);
  Outcome outcome = Outcome::next;
  try {
    if (active != 0) outcome = kernel_.actions[index](warp_, active);
  } catch (const Fault& fault) {
    throw Fault(fault.code(), "warp {}: {} in {} at {}", warp_.index, fault.what(),
                statement.opcode, statement.place);
  }
  if (outcome == Outcome::stall) return outcome;

  paths_.erase(paths_.begin() + static_cast<std::ptrdiff_t>(path_index));
  const bool leaves = outcome == Outcome::jump || outcome == Outcome::exit;
  add_path(index + 1, leaves ? lanes & ~active : lanes);
  if (outcome == Outcome::jump) add_path(statement.operands.at(0).number, active);
  if (outcome == Outcome::exit) warp_.live &= ~active;
  return outcome;
}

void RunningWarp::add_path(std::size_t statement, LaneMask lanes) {
  if (statement == kernel_.actions.size()) warp_.live &= ~lanes;  // running off the end is an exit
  if ((lanes & warp_.live) == 0) return;
  const auto later = std::find_if(paths_.begin(), paths_.end(),
                                  [&](const Path& path) { return path.statement >= statement; });
  if (later != paths_.end() && later->statement == statement) {
    later->lanes |= lanes;
  } else {
    paths_.insert(later, {statement, lanes});
  }
}

void RunningWarp::finish_bulk_stores() {
  try {
    for (BulkStores& stores : warp_.bulk_stores) stores.finish();
  } catch (const Fault& fault) {
    throw Fault(fault.code(), "warp {}: {}", warp_.index, fault.what());
  }
}

std::string RunningWarp::whereabouts() const {
  std::string text;
  for (const Path& path : paths_) {
    const Statement& statement = kernel_.function.statements[path.statement];
    text +=
        fmt::format("{}{} at {}", text.empty() ? "" : " and ", statement.opcode, statement.place);
  }
  return text;
}

}  // namespace attnjit::emulator
