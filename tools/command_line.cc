#include "tools/command_line.h"

#include <fmt/base.h>

#include <CLI/CLI.hpp>

#include "base/file.h"
#include "base/version.h"

namespace kiln::tools {
namespace {

// The placeholders that stand for a file or a folder.
constexpr std::array kPathEndings = {"FILE", "DIR", ".kmod"};

template <typename Value>
CLI::Option* add_option(CLI::App& app, const std::string& spelling, Value& value,
                        const std::string& help) {
  const size_t space = spelling.find(' ');
  const std::string placeholder = space == std::string::npos ? "" : spelling.substr(space + 1);
  return app.add_option(spelling.substr(0, space), value, help)->type_name(placeholder);
}

}  // namespace

void usage_error(const std::string& message) { throw CLI::ValidationError(message); }

std::pair<std::string, std::string> split_assignment(const std::string& flag,
                                                     const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos) usage_error(flag + " " + text + ": write NAME=VALUE");
  return {text.substr(0, equals), text.substr(equals + 1)};
}

CommandLine::CommandLine(const std::string& name, const std::string& description)
    : app_(std::make_unique<CLI::App>(description, name)) {
  app_->set_version_flag("--version", name + " " + std::string(kVersion));
}

CommandLine::~CommandLine() = default;

void CommandLine::add(const std::string& spelling, bool& flag, const std::string& help) {
  app_->add_flag(spelling, flag, help);
}

void CommandLine::add(const std::string& spelling, std::string& value, const std::string& help,
                      const std::vector<std::string>& choices) {
  CLI::Option* option = add_option(*app_, spelling, value, help);
  if (std::ranges::any_of(kPathEndings, [&](auto ending) { return spelling.ends_with(ending); })) {
    option->transform([](const std::string& path) { return expand_home(path); });
  }
  if (!choices.empty()) option->check(CLI::IsMember(choices));
}

void CommandLine::add(const std::string& spelling, std::vector<std::string>& values,
                      const std::string& help) {
  add_option(*app_, spelling, values, help)->allow_extra_args(false);
}

int CommandLine::run(int argc, char** argv, const std::function<void()>& action) {
  const auto report = [&](const std::string& message) {
    fmt::println(stderr, "{}: error: {}", app_->get_name(), message);
    return 1;
  };
  try {
    app_->parse(argc, argv);
    action();
  } catch (const CLI::Success& help_or_version) {
    return app_->exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    std::string message = error.what();
    // CLI11 starts some of its messages with the program's name, as `report` does.
    if (message.starts_with(app_->get_name() + ": ")) message.erase(0, app_->get_name().size() + 2);
    report(message + "\nRun with --help for the usage.");
    return 2;
  } catch (const std::bad_alloc&) {
    return report("out of memory");
  } catch (const std::exception& error) {
    return report(error.what());
  }
  return std::fflush(stdout) == 0 ? 0 : report("cannot write the output: " + last_system_error());
}

}  // namespace kiln::tools
