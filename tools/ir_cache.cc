// ir-cache: shows, checks and shrinks the cache's writable file.
#include <fmt/format.h>

#include <charconv>
#include <ctime>
#include <filesystem>

#include "base/fail.h"
#include "cache/cache.h"
#include "cache/recovery.h"
#include "tools/command_line.h"

namespace kiln::tools {
namespace {

using cache::Entry;
using cache::Store;
using Mode = cache::Connection::Mode;

constexpr std::string_view kUnits = "KMGT";

struct Flags {
  std::string command, cache, max_size, name;
  bool all = false;
};

int64_t parse_size(const std::string& text) {
  double number = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  std::string_view unit = end;
  const size_t power =
      unit.empty() ? std::string_view::npos : kUnits.find(static_cast<char>(std::toupper(unit[0])));
  if (power != std::string_view::npos) {
    number *= static_cast<double>(int64_t{1024} << (10 * power));
    unit.remove_prefix(unit.ends_with("iB") ? 2 : 1);
  }
  if (!(number >= 0 && number < 1e18) || (!unit.empty() && unit != "B")) {
    usage_error("give --max-size as a size such as 0, 500M or 1.5G");
  }
  return static_cast<int64_t>(number);
}

std::string size_text(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double number = static_cast<double>(bytes) / 1024;
  size_t power = 0;
  for (; number >= 1024 && power + 1 < kUnits.size(); ++power) number /= 1024;
  return fmt::format("{:.1f} {}iB", number, kUnits[power]);
}

std::string time_text(int64_t microseconds) {
  const std::time_t seconds = microseconds / 1'000'000;
  std::tm local{};
  localtime_r(&seconds, &local);
  std::array<char, 64> text{};
  std::strftime(text.data(), text.size(), "%F %R", &local);
  return text.data();
}

// With control characters escaped, since names come from users.
std::string printable(const std::string& text) {
  const std::string quoted = fmt::format("{:?}", text);
  return quoted.substr(1, quoted.size() - 2);
}

void list(const std::vector<Entry>& entries) {
  for (const Entry& entry : entries) {
    std::string names;
    for (const std::string& name : entry.names) names += fmt::format("  named {:?}", name);
    fmt::println("{}  {:>10}  {}  {}{}", printable(entry.id), size_text(entry.bytes),
                 time_text(entry.last_used), printable(entry.label), names);
  }
}

std::string summary(const std::vector<Entry>& entries) {
  uint64_t bytes = 0;
  size_t named = 0;
  for (const Entry& entry : entries) {
    bytes += entry.bytes;
    named += entry.names.size();
  }
  return fmt::format("entries: {}\nnamed: {}\nsize: {}", entries.size(), named,
                     size_text(static_cast<int64_t>(bytes)));
}

void verify(const Store& store) {
  const std::vector<std::string> faults = store.verify();
  for (const std::string& fault : faults) fmt::println("{}", fault);
  if (!faults.empty()) throw cache::Damage(ErrorKind::File, "the cache is damaged");
  fmt::println("ok");
}

// Never repairs the file. To look at a cache that does not exist yet is to look at an empty one.
void show(const std::string& command, const std::string& path) {
  try {
    const Store store(path, std::filesystem::exists(path) ? Mode::Write : Mode::Scratch,
                      cache::kLongWait);
    if (command == "list") {
      list(store.list());
    } else if (command == "stats") {
      fmt::println("file: {}\n{}\nlimit: {}", path, summary(store.list()),
                   size_text(store.limit()));
    } else {
      verify(store);
    }
  } catch (const cache::Damage& damage) {
    if (!cache::is_cache(path)) fail(ErrorKind::File, "'{}' is not a Kiln cache", path);
    fail(ErrorKind::File, "{}. Kiln compiles again what it cannot read ({})", damage.what(),
         cache::assess_damage(path));
  }
}

void shrink(const cache::Cache& cache, const Flags& flags, int64_t max_size) {
  const std::string& command = flags.command;
  std::vector<Entry> before, after;
  bool had_name = false;
  const Mode mode = command == "limit" ? Mode::Create : Mode::Write;
  cache.use_writable(mode, cache::kLongWait, [&](Store& store) {
    before = store.list();
    if (command == "remove") had_name = store.remove_name(flags.name) || had_name;
    if (flags.all) store.remove_names();
    if (command == "limit") store.set_limit(max_size);
    if (command == "prune" || command == "clear") store.prune(max_size);
    after = store.list();
  });
  if (command == "remove" && !had_name) {
    fail(ErrorKind::File, "there is no module named {:?}", flags.name);
  }
  fmt::println("removed: {}\n{}", std::ssize(before) - std::ssize(after), summary(after));
}

void run(const Flags& flags) {
  const std::string& command = flags.command;
  const bool takes_size = command == "prune" || command == "limit";
  if (command.empty()) usage_error("give a command");
  if (takes_size == flags.max_size.empty())
    usage_error("prune and limit, and only they, take --max-size");
  if ((command == "remove") == flags.name.empty()) usage_error("remove, and only it, takes --name");
  if (flags.all && command != "clear") usage_error("only clear takes --all");
  const int64_t max_size = takes_size ? parse_size(flags.max_size) : 0;

  const cache::Cache cache(flags.cache);
  if (command == "list" || command == "stats" || command == "verify") {
    show(command, cache.path());
  } else {
    shrink(cache, flags, max_size);
  }
}

}  // namespace
}  // namespace kiln::tools

int main(int argc, char** argv) {
  kiln::tools::CommandLine command_line("ir-cache", "Shows, checks and shrinks the cache.");
  kiln::tools::Flags flags;
  command_line.add("COMMAND", flags.command,
                   "prune drops the least recently used entries down to --max-size, limit does so "
                   "from now on, and clear drops all; they keep named modules. remove drops a name",
                   {"list", "stats", "verify", "prune", "limit", "clear", "remove"});
  command_line.add("--max-size SIZE", flags.max_size, "Such as 500M or 1G");
  command_line.add("--name NAME", flags.name, "The name to remove");
  command_line.add("--all", flags.all, "With clear: drop named modules too");
  command_line.add("--cache PATH", flags.cache, "The cache file, in place of KILN_CACHE");
  return command_line.run(argc, argv, [&] { kiln::tools::run(flags); });
}
