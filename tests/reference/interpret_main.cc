// ir-run's twin on the reference interpreter, so that the Python tests can hold it against NumPy.
#include "tests/reference/host_arrays.h"
#include "tests/reference/interpreter.h"
#include "tools/arrays.h"

namespace kiln::reference {
namespace {

void run(const std::string& file, bool is_dynamic, const tools::ArrayFlags& arrays) {
  const text::Source source = text::read_source(file);
  text::Dims dims;
  std::vector<Tensor> inputs;
  for (const Array& argument : arrays.read_arguments(text::parse_inputs(source), dims)) {
    inputs.push_back(to_tensor(argument));
  }
  const ir::Graph graph = text::parse(source, is_dynamic ? text::Dims() : dims);
  std::vector<std::pair<std::string, Array>> results;
  for (const Tensor& tensor : interpret(graph, std::move(inputs)).outputs) {
    const ir::Output& output = graph.outputs[results.size()];
    results.emplace_back(output.updates < 0
                             ? output.name
                             : tools::next_value_name(graph.inputs[output.updates].name),
                         to_array(tensor));
  }
  arrays.deliver(results);
}

}  // namespace
}  // namespace kiln::reference

int main(int argc, char** argv) {
  kiln::tools::CommandLine command_line("interpret", "Runs a graph file with no compiler.");
  std::string file;
  bool is_dynamic = false;
  kiln::tools::ArrayFlags arrays;
  command_line.add("FILE", file, "A .kiln file");
  command_line.add("--dynamic", is_dynamic, "Keep the dims symbolic");
  arrays.add_to(command_line);
  return command_line.run(argc, argv, [&] { kiln::reference::run(file, is_dynamic, arrays); });
}
