// Builds a graph, compiles it for KILN_DEVICE, and calls it.
#include <kiln/jit.h>

#include <cstdio>

int main() {
  const kiln::Graph graph("norm");
  const kiln::Value x = graph.input("x", kiln::DType::F64, {graph.dim("n")});
  const kiln::Value length = sqrt(sum(x * x));
  graph.output("length", length);
  graph.output("unit", x / length);
  const kiln::Function norm = kiln::compile(graph);
  const std::vector<kiln::Array> results = norm(std::vector{3.0, 4.0});
  const std::vector<double> unit = results[1].to_vector<double>();
  std::printf("%g (%g, %g)\n", results[0].item<double>(), unit[0], unit[1]);
}
