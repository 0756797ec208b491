#include "runtime/plan/tuning_file.hpp"

#include <atomic>
#include <mutex>
#include <system_error>

#include "cache/files.hpp"
#include "runtime/support/fork_guard.hpp"
#include "runtime/support/process.hpp"
#include "runtime/support/refuse.hpp"
#include "runtime/support/user_file.hpp"

namespace attnjit::runtime {
namespace {

namespace fs = std::filesystem;
using generator::ScheduleTable;

std::atomic<int> generation = 0;

ScheduleTable read_or_warn(const fs::path& file) {
  try {
    ScheduleTable table = read_tuning(file);
    if (const auto& faults = table.faults(); !faults.empty()) {
      warn(fmt::format("ignoring {} of the entries in {}; {}", faults.size(), file.string(),
                       faults.front()));
    }
    return table;
  } catch (const std::invalid_argument& error) {
    warn(fmt::format("ignoring the tuning file {}", error.what()));
    return ScheduleTable();
  }
}

}  // namespace

fs::path default_tuning_file() {
  if (std::string chosen = environment("ATTNJIT_TUNING"); !chosen.empty()) return chosen;
  if (const fs::path base = environment("XDG_DATA_HOME"); base.is_absolute())
    return base / "attnjit" / "tuning.json";
  const fs::path home = environment("HOME");
  return home.is_absolute() ? home / ".local" / "share" / "attnjit" / "tuning.json" : fs::path();
}

ScheduleTable read_tuning(const fs::path& file) {
  if (std::error_code ignored; !fs::exists(file, ignored)) return ScheduleTable();
  return parse_user_file(file, [](std::string_view text) { return ScheduleTable(text); });
}

void update_tuning(const fs::path& file, const std::function<void(ScheduleTable&)>& change) {
  update_user_file(file, [&] {
    ScheduleTable table = read_tuning(file);
    change(table);
    return table.text();
  });
  forget_tuning();
}

std::shared_ptr<const ScheduleTable> current_tuning() {
  struct Held {
    std::mutex mutex;
    int generation = -1;
    std::shared_ptr<const ScheduleTable> table;
  };
  const ForkGuard no_fork;
  static auto& held = *new Held;
  const std::lock_guard lock(held.mutex);
  if (const int now = generation; held.generation != now) {
    held.table = std::make_shared<ScheduleTable>(read_or_warn(default_tuning_file()));
    held.generation = now;
  }
  return held.table;
}

void forget_tuning() { ++generation; }

int tuning_generation() { return generation; }

}  // namespace attnjit::runtime
