// What the tools share: flags, --help, --version, and the exit status. CLI11 is slow to compile,
// so it stays behind this class.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace kiln::tools {

// Exit status 2, where a kiln::Error gives 1.
[[noreturn]] void usage_error(const std::string& message);

// Splits the value of `flag` at its first '='.
std::pair<std::string, std::string> split_assignment(const std::string& flag,
                                                     const std::string& text);

class CommandLine {
 public:
  CommandLine(const std::string& name, const std::string& description);
  CommandLine(const CommandLine&) = delete;
  CommandLine& operator=(const CommandLine&) = delete;
  ~CommandLine();

  // `spelling` is "--cache PATH", "-o,--output FILE", "--time", or "FILE" for a positional.
  // A list takes one value each time that its flag is given.
  void add(const std::string& spelling, bool& flag, const std::string& help);
  void add(const std::string& spelling, std::string& value, const std::string& help,
           const std::vector<std::string>& choices = {});
  void add(const std::string& spelling, std::vector<std::string>& values, const std::string& help);

  // Parses the arguments, calls `action`, reports any error, and returns the exit status.
  int run(int argc, char** argv, const std::function<void()>& action);

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace kiln::tools
