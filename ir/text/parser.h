// From a graph file to a graph. docs/graph-language.md describes the language.
#pragma once

#include <map>
#include <string>

#include "ir/graph.h"
#include "ir/text/source.h"

namespace kiln::text {

using Dims = std::map<std::string, int64_t>;

// The origin of each node is an offset in the source, for Source::annotate. `dims` gives numbers to
// named sizes, which the result then lacks; naming any other is an error. Errors give the file,
// line, column and source line.
ir::Graph parse(const Source& source, const Dims& dims = {});
inline ir::Graph parse(std::string_view text) { return parse(Source("<text>", text)); }

// The inputs alone, so that dims can be found from arguments before the body needs them.
ir::Graph parse_inputs(const Source& source);

}  // namespace kiln::text
