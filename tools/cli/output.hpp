// Where commands write.
#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <string>
#include <string_view>

#include "runtime/api/reports.hpp"

namespace attnjit::cli {

using runtime::Report;
using runtime::report_of;

// To standard output, as JSON or as a line for each field.
void print_report(const Report& report, bool json);

// To standard error.
template <class... Arguments>
void progress(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fmt::print(stderr, "attnjit: {}\n", fmt::format(format, std::forward<Arguments>(arguments)...));
}

// Refuses, before any work is done, a path that no file can have.
void check_output_path(const std::string& path);
void refuse_to_replace(const std::string& input, const std::string& output);

// A file is replaced whole or not at all, through any symbolic link. A device or a pipe, such as
// /dev/null, is written to and never replaced. "-" is standard output.
void write_output(const std::string& path, std::string_view bytes);

}  // namespace attnjit::cli
