#include "kiln/jit.h"

#include "api/stages.h"
#include "ir/builder.h"
#include "ir/text/parser.h"

namespace kiln {
namespace {

Function compile_source(const text::Source& source, const CompileOptions& options) {
  api::Request request{options};
  request.dims.clear();  // The parser binds them.
  request.annotate = source.annotator();
  return api::compile_function(text::parse(source, options.dims), request);
}

}  // namespace

Function compile(const Graph& graph, const CompileOptions& options) {
  return api::compile_function(ir::graph_of(graph), {options});
}

Function compile_file(const std::string& path, const CompileOptions& options) {
  return compile_source(text::read_source(path), options);
}

Function compile_text(std::string_view text, const CompileOptions& options) {
  return compile_source(text::Source("<text>", text), options);
}

}  // namespace kiln
