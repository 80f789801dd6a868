// Reads and writes the tuning file. A writer takes a lock file, writes a draft and renames it, so a
// reader needs no lock.
#include "planner/tuning_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <fstream>
#include <optional>
#include <system_error>
#include <thread>

#include "core/text.hpp"
#include "planner/tuning_key.hpp"

namespace faltung {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view signature = "faltung tuning ";
constexpr std::string_view legend =
    "# CPU | instruction set | options | problem | algorithm | times";

/// This holds hundreds of thousands of results, so a larger file cannot be a tuning file.
constexpr std::uintmax_t max_file_bytes = 64 << 20;

/// A writer holds the lock for milliseconds, unless its process has been stopped.
constexpr std::chrono::seconds lock_timeout{10};

std::optional<TuningRecord> parse_record(std::string_view line) {
  std::vector<std::string_view> fields = split(line, '|');
  if (fields.size() != 6) return std::nullopt;
  for (std::string_view& field : fields) field = trimmed(field);
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t'; };
  if (std::ranges::any_of(line, is_control) || fields[4].empty() || !TuningKey::of(fields[3]))
    return std::nullopt;
  return TuningRecord{join(std::span(fields).first(3), " | "), std::string(fields[3]),
                      std::string(fields[4]), std::string(fields[5])};
}

/// Returns the format's version, or 0 if this is not a tuning file's first line.
int version_in(std::string_view line) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  if (!line.starts_with(signature)) return 0;
  int version = 0;
  const auto result =
      std::from_chars(line.data() + signature.size(), line.data() + line.size(), version);
  return result.ec == std::errc::result_out_of_range ? std::numeric_limits<int>::max() : version;
}

[[noreturn]] void fail_with(int error) { throw std::system_error(error, std::generic_category()); }

/// An open file. Its functions throw std::system_error, as require_writable() and replace() do.
class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags)
      : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    if (number_ < 0) fail_with(errno);
  }
  ~Descriptor() {
    flock(number_, LOCK_UN);  // Closing would not do, if a child was forked meanwhile.
    close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  /// Waits for an exclusive lock on the file. The system releases the lock if the process dies.
  void lock() const {
    const auto deadline = std::chrono::steady_clock::now() + lock_timeout;
    while (flock(number_, LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK && errno != EINTR) fail_with(errno);
      if (std::chrono::steady_clock::now() > deadline) fail_with(EBUSY);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void write_all(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t written = write(number_, text.data(), text.size());
      if (written < 0 && errno != EINTR) fail_with(errno);
      text.remove_prefix(std::max<ssize_t>(written, 0));
    }
    if (fsync(number_) != 0) fail_with(errno);
  }

 private:
  int number_;
};

fs::path beside(fs::path path, std::string_view suffix) { return path += suffix; }

/// Throws unless the file or folder, if it exists, may be written. A rename would ignore a
/// read-only file's mode, and the superuser would ignore a folder's too.
void require_writable(const fs::path& path) {
  constexpr fs::perms anyone =
      fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  const fs::file_status status = fs::status(path);
  if (!fs::exists(status)) return;
  if ((status.permissions() & anyone) == fs::perms::none) fail_with(EACCES);
  if (access(path.c_str(), W_OK) != 0) fail_with(errno);
}

/// Replaces the file in one step. The caller holds the lock.
void replace(const fs::path& path, const TuningFile& file) {
  std::string text = concat(signature, TuningFile::version, '\n', legend, '\n');
  for (const TuningRecord& r : file.records) {
    text += concat(r.setting, " | ", r.problem, " | ", r.algorithm, " | ", r.note, '\n');
  }
  const fs::path draft = beside(path, ".new");
  fs::remove(draft);  // A writer that died may have left its draft behind.
  Descriptor(draft, O_WRONLY | O_CREAT | O_EXCL).write_all(text);
  if (fs::exists(path)) fs::permissions(draft, fs::status(path).permissions());
  if (!file.fault.empty()) {
    fs::path kept = beside(path, ".damaged");
    for (int number = 2; fs::exists(kept); ++number)
      kept = beside(path, concat(".damaged", number));
    fs::copy_file(path, kept);
  }
  fs::rename(draft, path);
}

TuningFile off_limits(std::string_view reason) {
  return {.fault = concat(reason, ", so it is neither used nor changed"), .replaceable = false};
}

TuningFile parse(std::istream& stream) {
  std::string line;
  if (!std::getline(stream, line)) return {};
  const int found = version_in(line);
  if (found > TuningFile::version)
    return off_limits(concat("has the format ", found, " of a newer Faltung"));
  constexpr std::string_view remedy =
      "; the next tuning starts a sound file and keeps this one beside it";
  if (found < 1) return {.fault = concat("is damaged or not Faltung's, so it is not used", remedy)};

  TuningFile file;
  for (int number = 2; std::getline(stream, line); ++number) {
    const std::string_view content = trimmed(line);
    if (content.empty() || content[0] == '#') continue;
    if (std::optional<TuningRecord> record = parse_record(content)) {
      file.records.push_back(*std::move(record));
    } else if (file.fault.empty()) {
      file.fault =
          concat("is damaged at line ", number, ", so only its sound lines are used", remedy);
    }
  }
  return file;
}

}  // namespace

TuningFile TuningFile::read(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  // A folder that cannot be entered looks like a missing file. Only a writer needs to know better.
  if (!fs::exists(status)) return {};
  std::ifstream stream;
  if (fs::is_regular_file(status)) stream.open(path);
  if (!stream.is_open()) return off_limits("cannot be read");
  if (fs::file_size(path, error) > max_file_bytes)
    return off_limits(concat("is larger than ", max_file_bytes >> 20, " MiB"));
  try {
    stream.exceptions(std::ios::badbit);  // Otherwise the stream would swallow a lack of memory.
    return parse(stream);
  } catch (const std::ios::failure&) {
    return off_limits("cannot be read");
  }
}

TuningFile TuningFile::add(const fs::path& path, const TuningRecord& record) {
  try {
    // A symbolic link is followed, not replaced.
    const fs::path target = fs::weakly_canonical(path);
    fs::create_directories(target.parent_path());
    require_writable(target.parent_path());
    require_writable(target);
    // The file itself is replaced, so it cannot carry the lock.
    const Descriptor gate(beside(target, ".lock"), O_RDWR | O_CREAT);
    gate.lock();
    TuningFile file = read(target);
    if (!file.replaceable) return file;
    std::erase_if(file.records, [&](const TuningRecord& old) {
      return old.setting == record.setting && old.problem == record.problem;
    });
    file.records.push_back(record);
    replace(target, file);
    file.saved = true;
    return file;
  } catch (const std::system_error& error) {
    TuningFile file = read(path);
    file.fault = concat("cannot be written (", error.code().message(),
                        "), so new results last only as long as this process; FALTUNG_CACHE_DIR "
                        "names another folder");
    return file;
  }
}

}  // namespace faltung
