#include "kiln/jit.h"

#include "api/stages.h"
#include "base/file.h"
#include "ir/builder.h"
#include "ir/text/parser.h"

namespace kiln {
namespace {

Function compile_source(const text::Source& source, const CompileOptions& options) {
  api::Request request{options};
  request.dims.clear();  // The parser binds them.
  request.annotate = [&](int origin, std::string_view message) {
    return source.annotate(origin, message);
  };
  return api::compile_function(text::parse(source, options.dims), request);
}

}  // namespace

Function compile(const Graph& graph, const CompileOptions& options) {
  return api::compile_function(ir::graph_of(graph), {options});
}

Function compile_file(const std::string& path, const CompileOptions& options) {
  return compile_source(text::Source(path, read_file(path, text::kMaxSourceBytes)), options);
}

Function compile_text(std::string_view text, const CompileOptions& options) {
  return compile_source(text::Source("<text>", text), options);
}

}  // namespace kiln
