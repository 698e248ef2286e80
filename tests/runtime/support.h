// What the tests of the runtime, the cache and the API share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "kiln/error.h"
#include "kiln/system.h"

namespace kiln::test {

// A test that runs on each device of INSTANTIATE_TEST_SUITE_P, and is skipped if that is absent.
// With KILN_REQUIRE_GPU=1 it fails instead.
class OnDevice : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override;
  static Device device() { return GetParam(); }
};

#define KILN_TEST_ON(suite, ...)                                         \
  INSTANTIATE_TEST_SUITE_P(Devices, suite, testing::Values(__VA_ARGS__), \
                           [](const auto& each) { return std::string(each.param); })

// Expects a kiln::Error of this kind, whose message contains `text`.
void expect_error(ErrorKind kind, const std::string& text, const std::function<void()>& action);

// Runs `action` in a forked child, which exits with 0 unless an expectation fails or it throws.
int start_child(const std::function<void()>& action);
// Whether the child exited with 0.
bool succeeded(int child);
inline bool in_child(const std::function<void()>& action) { return succeeded(start_child(action)); }

void on_threads(int count, const std::function<void(int thread)>& action);

// A new folder, removed with this object.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace kiln::test
