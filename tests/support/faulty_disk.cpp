// Preloaded into a process, it makes the cache's files fail as ATTNJIT_TEST_FAULT says:
//
//   missing, stale   no entry can be opened, as on NFS just after another process wrote it
//   full             writing stops half way
//   die-writing      the process is killed half way through writing
//   die-renaming     or when the file is whole

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdlib>
#include <string_view>

namespace {

std::atomic<long> temporary_file = -1;

bool fault_is(std::string_view name) {
  const char* const fault = std::getenv("ATTNJIT_TEST_FAULT");
  return fault != nullptr && name == fault;
}

int fail_with(int error) {
  errno = error;
  return -1;
}

}  // namespace

// Under other names, which keeps them apart from the C library's declarations.
#pragma GCC visibility push(default)
int faulty_open(const char* path, int flags, ...) asm("open");
ssize_t faulty_write(int file, const void* bytes, size_t count) asm("write");
int faulty_rename(const char* from, const char* to) asm("rename");
#pragma GCC visibility pop

int faulty_open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);  // the kernel ignores it unless it creates the file
  va_end(rest);
  const std::string_view name = path;
  if (name.ends_with(".entry") && fault_is("missing")) return fail_with(ENOENT);
  if (name.ends_with(".entry") && fault_is("stale")) return fail_with(ESTALE);
  const long file = syscall(SYS_openat, AT_FDCWD, path, flags, mode);
  if (name.ends_with(".tmp")) temporary_file = file;
  return static_cast<int>(file);
}

ssize_t faulty_write(int file, const void* bytes, size_t count) {
  const bool fails = file == temporary_file && (fault_is("full") || fault_is("die-writing"));
  const ssize_t written = syscall(SYS_write, file, bytes, fails ? count / 2 : count);
  if (!fails) return written;
  if (fault_is("die-writing")) raise(SIGKILL);
  temporary_file = -1;
  return fail_with(ENOSPC);
}

int faulty_rename(const char* from, const char* to) {
  if (fault_is("die-renaming")) raise(SIGKILL);
  return static_cast<int>(syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0));
}
