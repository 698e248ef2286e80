#include "tests/numeric/harness.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "base/file.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "passes/kernel/to_kernels.h"
#include "passes/pipeline.h"
#include "runtime/compile/compile.h"
#include "runtime/inspect.h"
#include "tests/reference/host_arrays.h"
#include "tests/reference/interpreter.h"
#include "tests/reference/random_values.h"
#include "tools/npy.h"

namespace kiln::numeric {
namespace {

using codegen::ScheduleOverrides;
using reference::Case;
using reference::Tensor;

struct Outcome {
  std::vector<Tensor> outputs;
  std::optional<Error> error;
  bool is_decided = true;
};

Outcome interpreted(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                    bool relaxed = false) {
  try {
    reference::Interpretation result = reference::interpret(graph, inputs, relaxed);
    return {.outputs = std::move(result.outputs), .is_decided = result.is_decided};
  } catch (const Error& error) {
    return {.error = error};
  }
}

std::string difference(const ir::Graph& graph, const Outcome& expected, const Outcome& actual) {
  for (const Outcome* outcome : {&expected, &actual}) {
    if (outcome->error && outcome->error->kind() == ErrorKind::Internal)
      return outcome->error->what();
  }
  // Where rounding decides, a check or an index may fail too, but nothing else.
  const bool may_be_rounding = !actual.error || actual.error->kind() == ErrorKind::Value ||
                               actual.error->kind() == ErrorKind::Index;
  if (!expected.is_decided && may_be_rounding) return "";
  if (expected.error && actual.error && expected.error->kind() == actual.error->kind()) return "";
  if (actual.error) return fmt::format("it raised: {}", actual.error->what());
  if (expected.error) return fmt::format("it did not raise: {}", expected.error->what());
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const std::string wrong = reference::compare(expected.outputs[i], actual.outputs[i]);
    if (!wrong.empty()) return fmt::format("output {}: {}", graph.outputs[i].name, wrong);
  }
  return "";
}

void skip(const std::string& reason) { GTEST_SKIP() << reason; }

bool is_only_compiled(Device device) {
  return device.backend == Backend::Cuda && !environment("KILN_TEST_ARCHS").empty();
}

}  // namespace

bool require_device(Device device) {
  if (device.is_host()) return true;
  setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 0);  // Saves PoCL a second compile of each kernel.
  std::string reason = device.name() + " is absent";
  for (const DeviceInfo& info : list_devices()) {
    if (info.available && info.device == device) return true;
    if (!info.available && info.device.backend == device.backend) reason += ": " + info.description;
  }
  if (environment("KILN_REQUIRE_GPU") == "1") {
    [&] { FAIL() << reason; }();
  } else {
    skip(reason);
  }
  return false;
}

void compile_for_listed_gpus(const ir::Graph& graph, api::Request request) {
  static int compiled = 0;
  request.device = "cuda";
  std::istringstream list(environment("KILN_TEST_ARCHS"));
  while (std::getline(list, request.arch, ',')) {
    format::Module module = api::to_source(graph, request);
    EXPECT_NO_THROW(runtime::compile_units(module)) << request.arch;
    ::testing::Test::RecordProperty("cuda_modules_so_far", ++compiled);
  }
}

void OnEveryDevice::SetUp() {
  if (!is_only_compiled(device())) require_device(device());
}

api::Request OnEveryDevice::request() { return variations_for(device())[0].request; }

std::vector<Variation> variations_for(Device device) {
  constexpr int kNever = static_cast<int>(passes::Nesting::Never);
  constexpr int kAlways = static_cast<int>(passes::Nesting::WhereverPossible);
  constexpr int kInOneRow = static_cast<int>(passes::Nesting::InOneRow);
  std::vector<Variation> variations;
  const auto add = [&](const char* name, const ScheduleOverrides& overrides) -> api::Request& {
    api::Request request;
    request.device = device;
    request.cache = "off";
    request.overrides = overrides;
    return variations.emplace_back(name, request).request;
  };
  add("default", {});
  add("no-optimize", {}).optimize = false;
  add("relaxed", {}).relaxed = true;
  add("scalar", {.width = 1, .grid = 1, .nesting = kInOneRow});
  add("off-chip", {.grid = 3, .no_on_chip = true, .no_merging = true, .nesting = kAlways});
  if (device.is_host()) {
    using enum ScheduleOverrides::Vectorize;
    add("across-rows", {.vectorize = AcrossRows, .nesting = kAlways});
    add("along-columns", {.vectorize = AlongColumns, .nesting = kNever});
    add("across-rows-in-chunks",
        {.width = 2, .grid = 5, .vectorize = AcrossRows, .nesting = kAlways});
    add("along-columns-in-chunks",
        {.width = 16, .grid = 7, .vectorize = AlongColumns, .nesting = kAlways});
  } else {
    add("thread-a-row", {.width = 2,
                         .grid = 3,
                         .row_threads = 1,
                         .block = 32,
                         .no_merging = true,
                         .nesting = kAlways});
    add("four-lanes", {.width = 4, .grid = 2, .row_threads = 4, .block = 64, .nesting = kNever});
    add("warp-a-row", {.width = 1,
                       .grid = 5,
                       .row_threads = 32,
                       .block = 128,
                       .no_merging = true,
                       .nesting = kNever});
    add("block-a-row", {.width = 4, .row_threads = 128, .block = 128, .nesting = kAlways});
    add("two-warps-a-row", {.width = 2, .grid = 1, .row_threads = 64, .block = 256});
  }
  return variations;
}

Case with_ordinary_arguments(ir::Graph graph) {
  reference::Dice dice(1);
  std::vector<Tensor> inputs;
  for (const ir::Input& input : graph.inputs) {
    const ir::Node& node = graph[input.node];
    reference::Sizes shape;
    for (const Extent extent : node.shape) shape.push_back(extent.factor);
    for (reference::Number& element : inputs.emplace_back(node.dtype, shape).elements) {
      element = is_float(node.dtype) ? reference::round_to(node.dtype, 2 * dice.real() - 1)
                                     : dice.below(node.dtype == DType::Bool ? 2 : 7);
    }
  }
  return {std::move(graph), std::move(inputs)};
}

Tensor literal(std::string_view expression) {
  const ir::Graph graph = text::parse(fmt::format("graph f() {{ return y = {} }}", expression));
  return reference::interpret(graph, {}).outputs[0];
}

Array array(std::string_view expression) { return reference::to_array(literal(expression)); }

std::string mismatch(const Array& actual, std::string_view expected) {
  return reference::compare(reference::to_tensor(array(expected)), reference::to_tensor(actual));
}

std::vector<Tensor> run(const Function& function, const Case& subject) {
  std::vector<Array> arguments;
  for (const Tensor& input : subject.inputs) arguments.push_back(reference::to_array(input));
  const std::vector<Array> results = function.call(arguments);
  std::vector<Tensor> outputs;
  auto next = results.begin();
  for (const ir::Output& output : subject.graph.outputs) {
    outputs.push_back(
        reference::to_tensor(output.updates < 0 ? *next++ : arguments[output.updates]));
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (subject.graph.inputs[i].role != ir::Input::Role::Argument) continue;
    const std::string change =
        reference::compare(subject.inputs[i], reference::to_tensor(arguments[i]));
    if (!change.empty()) throw Error(ErrorKind::Internal, "an argument was overwritten: " + change);
  }
  return outputs;
}

Verdict judge(const Case& subject, const api::Request& request) {
  Outcome expected = interpreted(subject.graph, subject.inputs, request.relaxed);
  ir::Graph lowered;
  try {
    lowered = passes::run_pipeline(subject.graph,
                                   {request.device, request.optimize, request.relaxed, true});
  } catch (const Error& error) {
    return {difference(subject.graph, expected, {.error = error}), expected.is_decided};
  }
  Outcome actual;
  try {
    if (is_only_compiled(request.device)) {
      compile_for_listed_gpus(subject.graph, request);
      return {};
    }
    actual.outputs = run(api::compile_function(subject.graph, request), subject);
  } catch (const Error& error) {
    actual.error = error;
  }
  // A check fails only a call that needs its value, and isnan of an integer, say, needs none. The
  // passes' word is taken for that, so the case does not count as decided.
  const bool has_lost_check =
      expected.error && expected.error->kind() == ErrorKind::Value && !actual.error;
  if (has_lost_check) expected = interpreted(lowered, subject.inputs, request.relaxed);
  Verdict verdict = {difference(subject.graph, expected, actual),
                     expected.is_decided && !has_lost_check};
  if (!verdict.wrong.empty() &&
      !difference(subject.graph, expected, interpreted(lowered, subject.inputs)).empty()) {
    verdict.wrong += " (the graph passes already differ)";
  }
  return verdict;
}

std::string discrepancy(const Case& subject, const api::Request& request) {
  const Verdict verdict = judge(subject, request);
  return verdict.is_decided || !verdict.wrong.empty() ? verdict.wrong : "the case is undecided";
}

std::string describe_failure(const Case& subject, const api::Request& request,
                             const std::string& label) {
  const std::string folder = ::testing::TempDir() + "kiln-" + label;
  std::filesystem::create_directories(folder);
  const std::string text = text::to_text(subject.graph);
  write_file(folder + "/graph.kiln", text);
  for (size_t i = 0; i < subject.inputs.size(); ++i) {
    tools::write_npy(fmt::format("{}/{}.npy", folder, subject.graph.inputs[i].name),
                     reference::to_array(subject.inputs[i]));
  }
  std::string stages;
  try {
    stages += text::to_text(api::to_placed_graph(subject.graph, request));
    stages += ir::to_string(api::to_program(subject.graph, request));
    const format::Module module = api::to_source(subject.graph, request);
    stages += runtime::describe_plan(module);
    for (const format::Unit& unit : module.units) stages += unit.source;
  } catch (const Error& error) {
    stages += error.what();
  }
  write_file(folder + "/stages.txt", stages);
  return fmt::format("{}The arguments, kernels and source are in {}", text, folder);
}

}  // namespace kiln::numeric
