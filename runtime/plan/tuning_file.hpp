// The user's tuning results on disk.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "generator/select/schedule_table.hpp"

namespace attnjit::runtime {

// ATTNJIT_TUNING, else attnjit/tuning.json under XDG_DATA_HOME or ~/.local/share. Empty if none of
// those is set.
std::filesystem::path default_tuning_file();

// A missing file is an empty table. Throws std::invalid_argument, naming the file, for a broken
// one.
generator::ScheduleTable read_tuning(const std::filesystem::path& file);

// Reads, changes and replaces the file, while others who want to do so wait. A broken file is left
// as it is. Calls in this process then choose their kernels afresh.
void update_tuning(const std::filesystem::path& file,
                   const std::function<void(generator::ScheduleTable&)>& change);

// What calls go by: the default file as it was at the first call, or at the last update. What is
// broken in it gets a warning.
std::shared_ptr<const generator::ScheduleTable> current_tuning();

// Makes the next call read the default file again.
void forget_tuning();

// Counts how often that was asked for.
int tuning_generation();

}  // namespace attnjit::runtime
