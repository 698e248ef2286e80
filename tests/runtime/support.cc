#include "tests/runtime/support.h"

#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "runtime/devices.h"

namespace kiln::test {

void OnDevice::SetUp() {
  try {
    runtime::context_of(device());
  } catch (const Error& error) {
    const char* required = std::getenv("KILN_REQUIRE_GPU");
    if (required != nullptr && std::string(required) == "1") FAIL() << error.what();
    GTEST_SKIP() << error.what();
  }
}

void expect_error(ErrorKind kind, const std::string& text, const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "expected an error with: " << text;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    EXPECT_THAT(error.what(), testing::HasSubstr(text));
  }
}

int start_child(const std::function<void()>& action) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child != 0) return child;
  alarm(120);  // A hang becomes a failure.
  EXPECT_NO_THROW(action());
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

bool succeeded(int child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

void on_threads(int count, const std::function<void(int thread)>& action) {
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::jthread([&, i] { EXPECT_NO_THROW(action(i)); });
}

Folder::Folder() : path_(testing::TempDir() + "kiln-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace kiln::test
