// Any text either gets a user's error, or gives a valid graph that prints and parses back.
#include <cstdint>

#include "base/fail.h"
#include "ir/hash.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"
#include "ir/verify.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace kiln;
  ir::Graph graph;
  try {
    graph = text::parse({reinterpret_cast<const char*>(data), size});
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
    return 0;
  }
  ir::verify(graph);
  ensure(!text::to_dot(graph).empty() && text::to_tree(graph).empty() == graph.outputs.empty(),
         "a graph was not shown");
  ensure(ir::fingerprint(text::parse(text::to_text(graph))).hash == ir::fingerprint(graph).hash,
         "the printed form is another graph");
  return 0;
}
