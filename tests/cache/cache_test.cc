// The cache under crowds, kills, full disks and damage. It may miss, but never gives wrong bytes.
#include "cache/cache.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <random>
#include <thread>

#include "base/digest.h"
#include "base/file.h"
#include "base/shared_library.h"
#include "tests/runtime/support.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using cache::Cache;
using cache::Connection;
using cache::Store;
using Mode = Connection::Mode;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;

cache::Key key(int number, const std::string& target = "any") {
  cache::Key result;
  result.add("graph", std::to_string(number));
  result.add("target", target);
  return result;
}

std::string contents(int number, size_t size = 10'000) {
  std::mt19937 generator(number);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(generator());
  return bytes;
}

std::string warnings_of(const std::function<void()>& action) {
  testing::internal::CaptureStderr();
  action();
  return testing::internal::GetCapturedStderr();
}

// File permissions do not bind root.
void become_ordinary_user() {
  // Without its capabilities root obeys file modes too. A sandbox may have no other user to be.
  __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[2] = {};
  ASSERT_EQ(syscall(SYS_capset, &header, none), 0);
}

class Caches : public testing::Test {
 protected:
  // As a compile does.
  void use(int number) const {
    if (const auto found = cache.find(key(number))) {
      EXPECT_TRUE(found == contents(number));
    } else {
      cache.put(key(number), "label", contents(number));
    }
  }
  bool has(int number) const { return cache.find(key(number)) == contents(number); }
  Store store() const { return {path, Mode::Create, 1000}; }

  Folder folder;
  std::string path = folder / "odd ?#%& näme.db";
  Cache cache{path};
};

TEST_F(Caches, KeepsBytesByKeyAndByName) {
  EXPECT_FALSE(has(1));
  EXPECT_FALSE(fs::exists(path));
  use(1);
  EXPECT_TRUE(has(1));
  EXPECT_FALSE(cache.find(key(1, "other")));
  const std::string name = "x'); DROP TABLE names; --\n";
  cache.put_named(name, "label", "old");
  cache.put_named(name, "label", "new");
  EXPECT_EQ(cache.find_named(name), "new");
  expect_error(ErrorKind::File, "no module named \"x\"", [&] { cache.find_named("x"); });
  expect_error(ErrorKind::Value, "1 to 1024 bytes", [&] { cache.put_named("", "", ""); });
  expect_error(ErrorKind::File, "the cache is off", [] { Cache("off").put_named("x", "", ""); });
  EXPECT_THAT(store().verify(), IsEmpty());
}

TEST_F(Caches, SaysWhyALookupMissed) {
  EXPECT_EQ(store().explain_miss(key(1)), "the cache is empty");
  use(1);
  EXPECT_EQ(store().explain_miss(key(2)), "no entry has this graph");
  setenv("KILN_LOG", "1", 1);
  EXPECT_THAT(warnings_of([&] { cache.find(key(1, "sm_80")); }),
              HasSubstr("miss: the nearest entry was not made with\n  target: \"sm_80\"\n"));
  unsetenv("KILN_LOG");
}

TEST_F(Caches, EvictsTheLeastRecentlyUsedButNoNamedModule) {
  cache.put_named("kept", "label", contents(0));
  store().set_limit(45'000);
  for (const int number : {1, 2, 3, 1, 4}) use(number);
  EXPECT_FALSE(has(2));
  EXPECT_TRUE(has(1) && has(3) && has(4));
  const auto size = fs::file_size(path);
  store().prune(0);
  EXPECT_EQ(store().list().size(), 1);
  EXPECT_LT(fs::file_size(path), size);
  EXPECT_TRUE(cache.find_named("kept") == contents(0));
}

TEST_F(Caches, SixtyFourProcessesShareAnEmptyOne) {
  std::vector<int> children(64);
  for (int i = 0; i < 64; ++i) {
    children[i] = start_child([&] {
      for (const int number : {0, i, 0}) use(number);
      cache.put_named(std::to_string(i), "label", contents(i));
    });
  }
  for (const int child : children) EXPECT_TRUE(succeeded(child));
  for (int i = 0; i < 64; ++i) EXPECT_TRUE(cache.find_named(std::to_string(i)) == contents(i));
  EXPECT_THAT(store().verify(), IsEmpty());
}

TEST_F(Caches, AStoppedWriterCostsOnlyAMiss) {
  use(1);
  const int child = start_child([&] {
    const Connection writer(path, Mode::Write);
    writer.script("BEGIN EXCLUSIVE");
    raise(SIGSTOP);
  });
  waitpid(child, nullptr, WUNTRACED);
  EXPECT_THAT(warnings_of([&] { EXPECT_FALSE(has(1)); }), HasSubstr("locked"));
  kill(child, SIGKILL);
  EXPECT_FALSE(succeeded(child));
  EXPECT_TRUE(has(1));
}

TEST_F(Caches, ALockThatIsHeldIsWaitedForOnce) {
  use(1);
  const int child = start_child([&] {
    const Connection writer(path, Mode::Write);
    writer.script("BEGIN IMMEDIATE");
    raise(SIGSTOP);
  });
  waitpid(child, nullptr, WUNTRACED);
  // Waiting is sleeping, and each sleep gives up the processor.
  const auto sleeps_in = [](const auto& action) {
    rusage before{}, after{};
    getrusage(RUSAGE_THREAD, &before);
    action();
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_nvcsw - before.ru_nvcsw;
  };
  const int64_t first =
      sleeps_in([&] { EXPECT_THAT(warnings_of([&] { use(2); }), HasSubstr("locked")); });
  EXPECT_LE(sleeps_in([&] {
              for (const int number : {1, 3, 1, 4, 5}) use(number);
            }),
            first / 2);
  kill(child, SIGKILL);
  EXPECT_FALSE(succeeded(child));
  use(2);
  EXPECT_TRUE(has(2));
}

TEST_F(Caches, ThreadsUseItWhileTheProcessForks) {
  use(0);
  on_threads(5, [&](int thread) {
    for (int i = 0; i < 20; ++i) {
      if (thread > 0) {
        use(i * thread);
      } else {
        EXPECT_TRUE(in_child([&] { use(100 + i); }));
      }
    }
  });
  EXPECT_THAT(store().verify(), IsEmpty());
}

TEST_F(Caches, TwoHundredKillsLoseNoNamedModule) {
  cache.put_named("kept", "label", contents(0));
  cache.put_named("changing", "label", contents(1));
  store().set_limit(200'000);
  std::mt19937 generator(1);
  for (int round = 0; round < 200; ++round) {
    const int child = start_child([&] {
      for (int i = round;; ++i) {
        use(i);
        cache.put_named("changing", "label", contents(1 + i % 2));
      }
    });
    std::this_thread::sleep_for(std::chrono::microseconds(generator() % 12'000));
    kill(child, SIGKILL);
    EXPECT_FALSE(succeeded(child));
    ASSERT_TRUE(cache.find_named("kept") == contents(0));
    const std::string changing = cache.find_named("changing");
    ASSERT_TRUE(changing == contents(1) || changing == contents(2));
    use(round);
  }
  EXPECT_THAT(store().verify(), IsEmpty());
}

TEST_F(Caches, AFullDiskLosesNoNamedModule) {
  cache.put_named("kept", "label", contents(0));
  for (const rlim_t room : {rlim_t{0}, rlim_t{5000}, fs::file_size(path) + 5000}) {
    EXPECT_TRUE(in_child([&] {
      setenv("KILN_LOG", "off", 1);
      signal(SIGXFSZ, SIG_IGN);
      const rlimit limit{room, room};
      setrlimit(RLIMIT_FSIZE, &limit);
      for (int i = 1; i < 4; ++i) use(i);
      expect_error(ErrorKind::File, "cannot use the cache",
                   [&] { cache.put_named("kept", "label", contents(9, 100'000)); });
    }));
    EXPECT_TRUE(cache.find_named("kept") == contents(0));
  }
  EXPECT_THAT(store().verify(), IsEmpty());
}

TEST_F(Caches, FlippedBytesAndTruncationNeverGiveWrongBytes) {
  for (int i = 1; i < 4; ++i) use(i);
  cache.put_named("kept", "label", contents(0));
  const std::string sound = read_file(path, 1 << 20);
  std::mt19937 generator(2);
  setenv("KILN_LOG", "off", 1);
  for (int round = 0; round < 200; ++round) {
    std::string bytes = sound;
    // The ends of a page hold its structure.
    const size_t page = generator() % (bytes.size() / 4096) * 4096;
    const size_t offset = std::array<size_t, 3>{generator() % 120, 4095 - generator() % 300,
                                                generator() % 4096}[round % 3];
    bytes[page + offset] ^= static_cast<char>(1 << generator() % 8);
    if (round % 10 == 0) bytes.resize(page + offset);
    write_file(path, bytes);
    try {
      ASSERT_TRUE(cache.find_named("kept") == contents(0)) << round;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::File);
    }
    for (const int number : {1, 2, 3, 4, 1}) use(number);
  }
  unsetenv("KILN_LOG");
}

TEST_F(Caches, ADamagedEntryIsFoundAndReplaced) {
  use(1);
  std::string bytes = read_file(path, 1 << 20);
  bytes[bytes.find(contents(1).substr(9000, 16))] ^= 1;
  write_file(path, bytes);
  EXPECT_THAT(store().verify(), testing::ElementsAre(HasSubstr(key(1).id())));
  EXPECT_EQ(store().explain_miss(key(1)), "the entry is damaged");
  use(1);
  EXPECT_TRUE(has(1));
}

TEST_F(Caches, ADamagedFileIsSetAsideAndItsNamedModulesRescued) {
  cache.put_named("kept", "label", contents(0));
  cache.put(key(1), "label", contents(1, 100'000));
  fs::resize_file(path, fs::file_size(path) - 50'000);
  const std::string damaged = read_file(path, 1 << 20);
  EXPECT_THAT(warnings_of([&] { use(2); }), HasSubstr("a new one takes its place"));
  EXPECT_TRUE(has(2));
  EXPECT_TRUE(cache.find_named("kept") == contents(0));
  const std::vector<std::string> aside = matching_paths(folder.path(), "*.damaged-*");
  ASSERT_EQ(aside.size(), 1);
  EXPECT_TRUE(read_file(aside[0], 1 << 20) == damaged);
}

// A module's own pages are those that hold its name's row or any of its bytes.
TEST_F(Caches, AZeroedPageLosesOnlyTheNamedModulesOnIt) {
  constexpr size_t kPage = 4096, kProbe = 8;
  constexpr int kModules = 10;
  // Long names, so that their table and its index have inner pages too.
  const auto name = [](int i) { return std::to_string(i) + std::string(900, 'n'); };
  const auto bytes = [](int i) { return contents(i, i % 2 == 0 ? 9000 : 1500); };
  const auto id = [&](int i) {
    cache::Key named;
    named.add("contents", digest(bytes(i)));
    return named.id();
  };
  for (int i = 0; i < kModules; ++i) {
    cache.put_named(name(i), "label", bytes(i));
    if (i % 4 == 0) use(100 + i);
  }
  store().set_limit(1'000'000);
  const std::string sound = read_file(path, 1 << 20);
  for (size_t start = kPage; start < sound.size(); start += kPage) {
    SCOPED_TRACE(start / kPage + 1);
    const std::string page = sound.substr(start, kPage);
    write_file(path, std::string(sound).replace(start, kPage, kPage, '\0'));
    std::vector<int> lost;
    const std::string warnings = warnings_of([&] {
      use(200);
      for (int i = 0; i < kModules; ++i) {
        try {
          EXPECT_TRUE(cache.find_named(name(i)) == bytes(i));
        } catch (const Error&) {
          lost.push_back(i);
        }
      }
    });
    for (const int i : lost) {
      bool is_own = page.find(name(i) + id(i)) != std::string::npos;
      for (size_t at = 0; at < bytes(i).size() && !is_own; at += 400) {
        is_own = page.find(bytes(i).substr(at, kProbe)) != std::string::npos;
      }
      EXPECT_TRUE(is_own) << i;
      if (!warnings.empty()) {
        EXPECT_THAT(warnings, HasSubstr('"' + name(i) + '"'));
      }
    }
    EXPECT_THAT(warnings, testing::Not(HasSubstr(lost.empty() ? "lost" : "may be lost")));
  }
}

TEST_F(Caches, RecoveryKeepsTheLimitAndSaysWhenItCannotListTheNames) {
  cache.put_named("gone", "label", contents(0));
  store().set_limit(1'000'000);
  std::string bytes = read_file(path, 1 << 20);
  for (size_t at = 0; (at = bytes.find("gone")) != std::string::npos;) {
    bytes.replace(at / 4096 * 4096, 4096, 4096, '\0');
  }
  write_file(path, bytes);
  EXPECT_THAT(warnings_of([&] { use(1); }), HasSubstr("others may be lost"));
  EXPECT_EQ(store().limit(), 1'000'000);
}

TEST_F(Caches, ProcessesThatFindTheSameDamageAllGetTheirModule) {
  cache.put_named("kept", "label", contents(0));
  cache.put(key(1), "label", contents(1, 100'000));
  fs::resize_file(path, fs::file_size(path) - 50'000);
  std::vector<int> children(16);
  for (int i = 0; i < 16; ++i) {
    children[i] = start_child([&] {
      setenv("KILN_LOG", "off", 1);
      EXPECT_TRUE(cache.find_named("kept") == contents(0));
      cache.put_named(std::to_string(i), "label", contents(i));
    });
  }
  for (const int child : children) EXPECT_TRUE(succeeded(child));
  for (int i = 0; i < 16; ++i) EXPECT_TRUE(cache.find_named(std::to_string(i)) == contents(i));
  EXPECT_EQ(matching_paths(folder.path(), "*.damaged-*").size(), 1);
}

TEST_F(Caches, AFileThatIsNoCacheIsLeftAlone) {
  Connection(path, Mode::Create)
      .script(
          "CREATE TABLE t (x); PRAGMA writable_schema = ON;"
          "UPDATE sqlite_master SET sql = 'CREATE TABLE t (x) NOT YET INVENTED'");
  for (const std::string& bytes :
       {read_file(path, 1 << 20), std::string("\n"), std::string("to do\n"), contents(1)}) {
    write_file(path, bytes);
    warnings_of([&] { use(2); });
    expect_error(ErrorKind::File, "not a Kiln cache", [&] { cache.put_named("x", "", "bytes"); });
    EXPECT_TRUE(read_file(path, 1 << 20) == bytes);
    EXPECT_EQ(matching_paths(folder.path(), "*").size(), 1);
  }
}

TEST_F(Caches, ANewerSchemaOrAnotherDatabaseIsLeftAlone) {
  for (const auto& [change, complaint] : {std::pair{"PRAGMA user_version = 99", "upgrade Kiln"},
                                          {"PRAGMA application_id = 0", "not a Kiln cache"}}) {
    fs::remove(path);
    use(1);
    Connection(path, Mode::Write).script(change);
    const std::string before = read_file(path, 1 << 20);
    expect_error(ErrorKind::File, complaint, [&] { cache.put_named("x", "label", "bytes"); });
    warnings_of([&] { use(2); });
    EXPECT_TRUE(read_file(path, 1 << 20) == before);
  }
}

TEST_F(Caches, AReadOnlyOneServesAndWarnsOnce) {
  use(1);
  chmod(path.c_str(), 0444);
  chmod(folder.path().c_str(), 0555);
  EXPECT_TRUE(in_child([&] {
    become_ordinary_user();
    const std::string warnings = warnings_of([&] {
      EXPECT_TRUE(has(1));
      use(2);
      use(3);
    });
    EXPECT_EQ(std::ranges::count(warnings, '\n'), 1) << warnings;
  }));
  chmod(folder.path().c_str(), 0700);
}

TEST_F(Caches, AReadOnlyLayerLiesUnderAWritableOne) {
  use(1);
  cache.put_named("a", "label", "below");
  cache.put_named("b", "label", "below");
  const std::string before = read_file(path, 1 << 20);
  EXPECT_EQ(Cache("off:ro=" + path).find_named("a"), "below");
  cache = Cache(folder / "new/top.db:ro=" + path);
  use(2);
  cache.put_named("a", "label", "above");
  EXPECT_TRUE(has(1) && has(2));
  EXPECT_EQ(cache.find_named("a"), "above");
  EXPECT_EQ(cache.find_named("b"), "below");
  EXPECT_TRUE(read_file(path, 1 << 20) == before);
}

TEST_F(Caches, OnANetworkEachHostWritesItsOwnFileAndReadsTheOthers) {
  const auto on_nfs = [&] {
    return Cache(cache::Location(path, [](const auto&) { return 0x6969; }));
  };
  cache = on_nfs();
  use(1);
  cache.put_named("model", "label", "first");
  EXPECT_FALSE(fs::exists(path));
  const std::string other_host = path + ".0123456789ab.host";
  fs::rename(cache.path(), other_host);
  const std::string before = read_file(other_host, 1 << 20);
  cache = on_nfs();
  EXPECT_TRUE(has(1));
  EXPECT_EQ(cache.find_named("model"), "first");
  cache.put_named("model", "label", "second");
  EXPECT_EQ(cache.find_named("model"), "second");
  EXPECT_TRUE(read_file(other_host, 1 << 20) == before);
  Cache(other_host).put_named("model", "label", "third");
  EXPECT_EQ(cache.find_named("model"), "third");
}

TEST_F(Caches, TheDefaultIsPrivateOrUnused) {
  EXPECT_TRUE(in_child([&] {
    unsetenv("KILN_CACHE");
    setenv("XDG_CACHE_HOME", folder.path().c_str(), 1);
    Cache("").put(key(1), "label", "bytes");
    EXPECT_EQ(fs::status(folder / "kiln").permissions(), fs::perms::owner_all);
    EXPECT_THAT(Cache("").find(key(1)), Optional(std::string("bytes")));
    chmod((folder / "kiln").c_str(), 0777);
    EXPECT_THAT(warnings_of([] { EXPECT_FALSE(Cache("").find(key(1))); }),
                HasSubstr("others can write"));
    EXPECT_TRUE(Cache(folder / "kiln/cache.db").find(key(1)));
    unsetenv("XDG_CACHE_HOME");
    unsetenv("HOME");
    cache = Cache("");
    use(1);
    expect_error(ErrorKind::File, "set HOME", [&] { cache.find_named("x"); });
  }));
}

}  // namespace
}  // namespace kiln::test
