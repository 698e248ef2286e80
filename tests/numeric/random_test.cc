// Random graphs against the reference interpreter. docs/development.md lists the variables that
// choose the seeds and the variations.
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>

#include "passes/kernel/to_kernels.h"
#include "tests/numeric/harness.h"
#include "tests/reference/interpreter.h"
#include "tests/reference/shrink.h"

namespace kiln::numeric {
namespace {

// Generated code that goes wrong may take the process with it, so the case is named even then.
class CrashNote {
 public:
  explicit CrashNote(const std::string& label) {
    text() = "crashed in " + label + "\n";
    for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) std::signal(number, report);
  }
  CrashNote(const CrashNote&) = delete;
  CrashNote& operator=(const CrashNote&) = delete;
  ~CrashNote() { text().clear(); }

 private:
  static std::string& text() {
    static std::string note;
    return note;
  }
  static void report(int number) {
    std::ignore = write(STDERR_FILENO, text().data(), text().size());
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
};

// One for each seed in turn, unless KILN_TEST_VARIATION is "all" or names one.
std::vector<Variation> chosen_variations(Device device, uint64_t seed) {
  std::vector<Variation> variations = variations_for(device);
  const std::string wanted = environment("KILN_TEST_VARIATION");
  if (wanted.empty()) return {variations[seed % variations.size()]};
  std::erase_if(variations,
                [&](const Variation& one) { return wanted != "all" && wanted != one.name; });
  EXPECT_FALSE(variations.empty()) << "there is no variation " << wanted;
  return variations;
}

int64_t most_elements(int64_t usual) {
  const std::string limit = environment("KILN_TEST_MAX_ELEMENTS");
  return limit.empty() ? usual : std::stoll(limit);
}

reference::Case case_of(uint64_t seed) {
  return reference::random_case(seed, most_elements(60'000));
}

// Returns whether the case was decided.
bool check(const reference::Case& subject, const api::Request& request, const std::string& label) {
  const CrashNote note(label);
  auto [wrong, is_decided] = judge(subject, request);
  if (wrong.empty()) return is_decided;
  // Each try is a compile, so there is a limit.
  const std::string limit = environment("KILN_TEST_SHRINK");
  int tries = limit.empty() ? 300 : std::stoi(limit);
  const reference::Case smallest = reference::shrink(subject, [&](const reference::Case& smaller) {
    const std::string still = --tries < 0 ? "" : judge(smaller, request).wrong;
    if (!still.empty()) wrong = still;
    return !still.empty();
  });
  ADD_FAILURE() << label << ": " << wrong << "\n" << describe_failure(smallest, request, label);
  return is_decided;
}

class RandomGraphs : public OnEveryDevice {
 protected:
  // Every other seed, so that two shards of the test can share them.
  static void expect_half_to_match(uint64_t parity) {
    UndecidedCount undecided;
    for (const uint64_t seed : seeds(device().backend == Backend::OpenCl ? 50 : 220)) {
      if (seed % 2 != parity) continue;
      const reference::Case subject = case_of(seed);
      for (const Variation& variation : chosen_variations(device(), seed)) {
        undecided.add(check(subject, variation.request,
                            fmt::format("{}-seed-{}-{}", GetParam(), seed, variation.name)));
      }
    }
    EXPECT_LE(undecided.count, undecided.ceiling(5));
  }
};
KILN_ON_EVERY_DEVICE(RandomGraphs);

TEST_P(RandomGraphs, OfEvenSeedsMatchTheReference) { expect_half_to_match(0); }

TEST_P(RandomGraphs, OfOddSeedsMatchTheReference) { expect_half_to_match(1); }

TEST_P(RandomGraphs, OfLoopsMatchTheReference) {
  UndecidedCount undecided;
  for (const uint64_t seed : seeds(device().backend == Backend::OpenCl ? 30 : 150)) {
    const reference::Case subject = reference::random_loops(seed, most_elements(3000));
    for (const Variation& variation : chosen_variations(device(), seed)) {
      undecided.add(check(subject, variation.request,
                          fmt::format("{}-loops-seed-{}-{}", GetParam(), seed, variation.name)));
    }
  }
  EXPECT_LE(undecided.count, undecided.ceiling(10));
}

// Each seed has one of the forced schedules, whose widths and blocks then size the tiles.
Variation tiled_variation(Variation variation, uint64_t seed) {
  using enum passes::Tiling;
  variation.request.overrides.tiling =
      static_cast<int>(seed / 2 % 3 == 0 ? InSegments : Everywhere);
  return variation;
}

TEST_P(RandomGraphs, OfTilesMatchTheReference) {
  UndecidedCount undecided;
  for (const uint64_t seed : seeds(device().backend == Backend::OpenCl ? 15 : 60)) {
    const reference::Case subject =
        seed % 5 == 4 ? case_of(seed) : reference::random_tiles(seed, most_elements(60'000));
    for (const Variation& variation : chosen_variations(device(), seed)) {
      undecided.add(check(subject, tiled_variation(variation, seed).request,
                          fmt::format("{}-tiles-seed-{}-{}", GetParam(), seed, variation.name)));
    }
  }
  EXPECT_LE(undecided.count, undecided.ceiling(5));
}

// Few random graphs raise, and it costs little to find them.
TEST_P(RandomGraphs, RaiseWhereTheReferenceDoes) {
  const std::vector<uint64_t> all = seeds(device().is_host() ? 2000 : 600);
  UndecidedCount undecided;
  for (const uint64_t seed : all) {
    const reference::Case subject = reference::random_case(seed, 300);
    try {
      reference::interpret(subject.graph, subject.inputs);
    } catch (const Error&) {
      undecided.add(check(subject, request(), fmt::format("{}-raising-seed-{}", GetParam(), seed)));
    }
  }
  EXPECT_GE(undecided.cases, std::ssize(all) / 100) << "too few graphs raise";
  EXPECT_LE(undecided.count, undecided.ceiling(10));
}

TEST(Nvrtc, CompilesRandomGraphsWithoutAGpu) {
  for (const uint64_t seed : seeds(14)) {
    const bool has_tiles = seed % 7 > 4;
    const reference::Case subject = has_tiles ? reference::random_tiles(seed) : case_of(seed);
    for (Variation& variation : chosen_variations(Backend::Cuda, seed)) {
      SCOPED_TRACE(fmt::format("seed {}, {}", seed, variation.name));
      if (has_tiles) variation = tiled_variation(variation, seed);
      variation.request.arch = "sm_90";
      try {
        for (const format::Unit& unit :
             api::compile_module(subject.graph, variation.request).module.units) {
          EXPECT_TRUE(unit.source.empty() || unit.binary.starts_with("\177ELF"));
        }
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
    }
  }
}

}  // namespace
}  // namespace kiln::numeric
