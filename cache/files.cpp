#include "cache/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

namespace attnjit::cache {
namespace {

[[noreturn]] void fail(const char* action, const std::filesystem::path& path) {
  const int error = errno;
  throw std::system_error(error, std::generic_category(), action + path.string());
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] int number() const { return number_; }

  // Network file systems report some write errors only here.
  bool close() { return ::close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

bool write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.number(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

constexpr std::string_view kTemporaryStart = ".attnjit-";
constexpr std::string_view kTemporaryEnd = ".tmp";

// Random, because process ids repeat across the containers that share a directory.
std::filesystem::path temporary_beside(const std::filesystem::path& path) {
  std::random_device random;
  std::string name(kTemporaryStart);
  name.append(std::to_string(random())).append("-").append(std::to_string(random()));
  return path.parent_path() / name.append(kTemporaryEnd);
}

}  // namespace

std::string read_file(const std::filesystem::path& path, std::size_t most_bytes) {
  constexpr std::size_t kSpare = 4096;  // room to see the end, and a start for pipes
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) fail("cannot read ", path);

  const auto require_within_limit = [&](std::size_t size) {
    errno = EFBIG;
    if (size > most_bytes) fail("cannot read ", path);
  };
  require_within_limit(status.st_size);
  std::string bytes(status.st_size + kSpare, '\0');
  for (std::size_t size = 0;;) {
    require_within_limit(size);
    if (size == bytes.size()) bytes.resize(2 * size);
    const ssize_t count = ::read(file.number(), bytes.data() + size, bytes.size() - size);
    if (count < 0 && errno != EINTR) fail("cannot read ", path);
    if (count > 0) size += count;
    if (count == 0) {
      bytes.resize(size);
      return bytes;
    }
  }
}

void replace_file(const std::filesystem::path& path, std::string_view bytes) {
  const std::filesystem::path temporary = temporary_beside(path);
  Descriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.number() < 0) fail("cannot write ", path);
  if (struct stat old{}; ::stat(path.c_str(), &old) == 0)
    ::fchmod(file.number(), old.st_mode & 0777);
  if (!write_all(file, bytes) || ::fsync(file.number()) != 0 || !file.close() ||
      ::rename(temporary.c_str(), path.c_str()) != 0) {
    const int error = errno;
    ::unlink(temporary.c_str());
    errno = error;
    fail("cannot write ", path);
  }
}

bool is_temporary(const std::filesystem::path& path) {
  const std::string name = path.filename();
  return name.starts_with(kTemporaryStart) && name.ends_with(kTemporaryEnd) &&
         name.find_first_not_of("0123456789-", kTemporaryStart.size()) ==
             name.size() - kTemporaryEnd.size();
}

std::filesystem::path file_behind(std::filesystem::path path) {
  namespace fs = std::filesystem;
  if (fs::exists(path) && !fs::is_regular_file(path)) return {};
  for (; fs::is_symlink(path); path = path.parent_path() / fs::read_symlink(path)) {
    if (fs::canonical(fs::absolute(path).parent_path()).string().starts_with("/proc/")) return {};
  }
  return path;
}

void with_lock(const std::filesystem::path& path, const std::function<void()>& action) {
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (file.number() < 0) fail("cannot lock ", path);
  while (::flock(file.number(), LOCK_EX) != 0) {
    if (errno != EINTR) fail("cannot lock ", path);
  }
  action();
}

}  // namespace attnjit::cache
