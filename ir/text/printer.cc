#include "ir/text/printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstring>
#include <ranges>

#include "base/dispatch.h"
#include "ir/custom.h"
#include "ir/scalar.h"
#include "ir/text/lexer.h"
#include "ir/text/primitives.h"
#include "ir/verify.h"

namespace kiln::text {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

// The shortest text that reads back, by way of a double, as the same number.
template <typename T>
std::string format_number(T number) {
  if constexpr (std::is_same_v<T, bool>) {
    return number ? "True" : "False";
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(number);
  } else {
    std::string text = fmt::to_string(number);
    if (!std::isfinite(number)) return text;
    double read = 0;
    std::from_chars(text.data(), text.data() + text.size(), read);
    if (static_cast<T>(read) != number) text = fmt::to_string(static_cast<double>(number));
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
  }
}

void append_elements(DType dtype, std::span<const int64_t> shape, const char* elements,
                     int64_t edge, std::string& text) {
  if (shape.empty() && is_complex(dtype)) {
    const DType part = real_dtype(dtype);
    const std::string second = format_elements(part, {}, elements + size_of(part), 0);
    text += fmt::format("{}{}{}j", format_elements(part, {}, elements, 0),
                        second.starts_with('-') ? "" : "+", second);
    return;
  }
  if (shape.empty() && is_half(dtype)) {
    const double number = ir::Scalar::load(dtype, std::string(elements, 2)).real();
    text += format_number(static_cast<float>(number));
    return;
  }
  if (shape.empty()) {
    text += dispatch(real_dtype(dtype), [&]<typename T>() {
      T number;
      std::memcpy(&number, elements, sizeof(T));
      return format_number(number);
    });
    return;
  }
  int64_t stride = size_of(dtype);
  for (const int64_t size : shape.subspan(1)) stride *= size;
  text += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) text += ", ";
    if (edge > 0 && i == edge && shape[0] > 2 * edge) {
      text += "..., ";
      i = shape[0] - edge;
    }
    append_elements(dtype, shape.subspan(1), elements + i * stride, edge, text);
  }
  text += ']';
}

// `nan` and `-nan` are the only NaNs that have a row.
bool has_nan_payload(const Node& node) {
  for (size_t i = 0; is_float(node.dtype) && i < node.bytes->size() / size_of(node.dtype); ++i) {
    const ir::Scalar element = ir::Scalar::load(node.dtype, *node.bytes, i);
    const ir::Scalar plain = ir::Scalar::of(std::copysign(std::nan(""), element.real()));
    if (std::isnan(element.real()) && element != plain.cast(node.dtype)) return true;
  }
  return false;
}

std::string format_constant(const Node& node, int64_t edge) {
  if (node.bytes->empty()) return "[]";
  if (edge == 0 && has_nan_payload(node)) return quote(*node.bytes);
  std::vector<int64_t> shape;
  for (const Extent extent : node.shape) shape.push_back(extent.factor);
  if (!is_complex(node.dtype)) return format_elements(node.dtype, shape, node.bytes->data(), edge);
  const DType part = real_dtype(node.dtype);
  std::string parts;
  for (size_t i = 0; i < node.bytes->size(); i += size_of(node.dtype))
    parts.append(*node.bytes, i, size_of(part));
  return format_elements(part, shape, parts.data(), edge);
}

// Names the live nodes of one graph or body, and spells each.
class Listing {
 public:
  explicit Listing(const ir::Graph& graph, bool is_body = false)
      : graph_(graph), names_(graph.size()) {
    const auto clashes = [&](const ir::Input& input) {
      return input.name.starts_with(prefix_) &&
             std::isdigit(input.name[prefix_.size()] & 0x7F) != 0;
    };
    while (!is_body && std::ranges::any_of(graph.inputs, clashes)) prefix_ += '_';
    const std::vector<bool> live = graph.live();
    for (NodeId id = 0, count = 0; id < graph.size(); ++id) {
      if (!live[id]) continue;
      if (graph[id].op == Op::Input) {
        const int64_t position = graph[id].position();
        names_[id] =
            is_body ? fmt::format("p{}", position) : spell_name(graph.inputs[position].name);
      } else {
        names_[id] = prefix_ + std::to_string(count++);
        statements_.push_back(id);
      }
    }
  }

  const std::vector<NodeId>& statements() const { return statements_; }
  const std::string& name(NodeId id) const { return names_[id]; }
  std::string body_name(NodeId id, size_t i) const { return fmt::format("{}_body{}", name(id), i); }

  // "v3: f32[n] @cpu".
  std::string declaration(NodeId id) const {
    const Node& node = graph_[id];
    return fmt::format("{}: {}{}", name(id),
                       ir::result_count(node) > 0
                           ? std::string(kTupleType)
                           : ir::describe(*graph_.symbols, node.dtype, node.shape),
                       node.device.specified() ? " @" + node.device.name() : "");
  }

  // With `edge`, long constants are abridged.
  std::string statement(NodeId id, int64_t edge = 0) const {
    const Node& node = graph_[id];
    if (node.op == Op::Input) return declaration(id);
    if (node.op == Op::Result) {
      return fmt::format("{} = {}[{}]", declaration(id), name(node.operands[0]), node.position());
    }
    std::vector<std::string> arguments;
    for (const NodeId operand : node.operands) arguments.push_back(name(operand));
    if (node.op == Op::Constant) arguments.push_back(format_constant(node, edge));
    append_attributes(id, arguments);
    return fmt::format("{} = {}({})", declaration(id), ir::name_of(node),
                       fmt::join(arguments, ", "));
  }

 private:
  void append_attributes(NodeId id, std::vector<std::string>& arguments) const {
    const Node& node = graph_[id];
    const ir::OpInfo& row = ir::info(node.op);
    const auto add = [&](std::string_view keyword, const auto& value) {
      if (!keyword.empty()) arguments.push_back(fmt::format("{}={}", keyword, value));
    };
    const auto list = [](const auto& items) { return fmt::format("[{}]", fmt::join(items, ", ")); };
    if (row.has_reduction) {
      add(kReductionKeyword, quote(kReductionNames[static_cast<int>(node.reduction)]));
    }
    std::vector<std::string> extents;
    for (const Extent extent : node.extents) extents.push_back(graph_.symbols->to_string(extent));
    const bool is_list = node.op == Op::Slice || extents.size() > 1;
    if (!extents.empty()) add(row.extents, is_list ? list(extents) : extents[0]);
    ir::for_each_field(node.attributes, [&](std::string_view keyword, const auto& field) {
      if constexpr (ir::kIsList<decltype(field)>) {
        add(keyword, list(field));
      } else {
        add(keyword, static_cast<int64_t>(field));
      }
    });
    if (node.custom) add("name", quote(node.custom->name));
    if (node.op == Op::Check) add(kMessageKeyword, quote(*node.bytes));
    std::vector<std::string> bodies;
    for (size_t i = 0; i < node.bodies.size(); ++i) bodies.push_back(body_name(id, i));
    if (!bodies.empty()) add(kBodiesKeyword, list(bodies));
  }

  const ir::Graph& graph_;
  std::string prefix_ = "v";
  std::vector<std::string> names_;
  std::vector<NodeId> statements_;
};

void append_graph(const ir::Graph& graph, const std::string& name, const std::string& indent,
                  std::string& text) {
  const bool is_body = !indent.empty();
  const Listing listing(graph, is_body);
  std::vector<std::string> items;
  for (const ir::Input& input : graph.inputs) {
    constexpr const char* kRoles[] = {"", "state ", "donated "};
    items.push_back(kRoles[static_cast<int>(input.role)] + listing.declaration(input.node));
  }
  text += fmt::format("{}graph {}({}) {{\n", indent, name, fmt::join(items, ", "));
  for (const NodeId id : listing.statements()) {
    for (size_t i = 0; i < graph[id].bodies.size(); ++i) {
      append_graph(*graph[id].bodies[i], listing.body_name(id, i), indent + "  ", text);
    }
    text += fmt::format("{}  {}\n", indent, listing.statement(id));
  }
  items.clear();
  for (const ir::Output& output : graph.outputs) {
    const std::string& value = listing.name(output.node);
    const std::string label = spell_name(output.name);
    if (output.updates >= 0) {
      text +=
          fmt::format("  {}.value = {}\n", spell_name(graph.inputs[output.updates].name), value);
    } else {
      items.push_back(is_body || label == value ? value : fmt::format("{}={}", label, value));
    }
  }
  text += fmt::format("{0}  return{1}{2}\n{0}}}\n", indent, items.empty() ? "" : " ",
                      fmt::join(items, ", "));
}

constexpr int64_t kAbridgedEdge = 3;

void append_tree(const ir::Graph& graph, size_t margin, std::string& text) {
  constexpr size_t kMaxIndent = 64;  // Keeps the text linear in the depth of the graph.
  const Listing listing(graph, margin > 0);
  std::vector<bool> is_shown(graph.size());
  const auto line = [&](size_t depth, std::string_view content) {
    text.append(2 * std::min(depth, kMaxIndent), ' ');
    text += fmt::format("{}{}\n", depth > kMaxIndent ? fmt::format("({}) ", depth) : "", content);
  };
  for (const ir::Output& output : graph.outputs) {
    line(margin,
         fmt::format("{} {}", output.updates < 0 ? "output" : "update", spell_name(output.name)));
    std::vector<std::pair<NodeId, size_t>> pending = {{output.node, margin + 1}};
    while (!pending.empty()) {
      const auto [id, depth] = pending.back();
      pending.pop_back();
      line(depth,
           is_shown[id] ? listing.name(id) + " (above)" : listing.statement(id, kAbridgedEdge));
      if (is_shown[id]) continue;
      is_shown[id] = true;
      for (size_t i = 0; i < graph[id].bodies.size(); ++i) {
        line(depth + 1, listing.body_name(id, i));
        append_tree(*graph[id].bodies[i], depth + 2, text);
      }
      for (const NodeId operand : graph[id].operands | std::views::reverse) {
        pending.emplace_back(operand, depth + 1);
      }
    }
  }
}

// Graphviz reads backslash escapes and HTML entities even inside quotes.
std::string dot_label(std::string_view text) {
  std::string label = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') label += '\\';
    label += c == '&' ? "&amp;" : std::string(1, static_cast<unsigned char>(c) < ' ' ? ' ' : c);
  }
  return label + '"';
}

// `scope` makes the identifiers of a body's nodes unique.
void append_dot(const ir::Graph& graph, const std::string& scope, std::string& text) {
  const Listing listing(graph, scope != "n");
  const auto vertex = [&](const std::string& id, const char* shape, std::string_view label) {
    text += fmt::format("  {}{} [shape={}, label={}];\n", scope, id, shape, dot_label(label));
  };
  for (const ir::Input& input : graph.inputs) {
    vertex(std::to_string(input.node), "ellipse", listing.declaration(input.node));
  }
  for (const NodeId id : listing.statements()) {
    vertex(std::to_string(id), "box", listing.statement(id, kAbridgedEdge));
    for (const NodeId operand : graph[id].operands) {
      text += fmt::format("  {0}{1} -> {0}{2};\n", scope, operand, id);
    }
    for (size_t i = 0; i < graph[id].bodies.size(); ++i) {
      const std::string inner = fmt::format("{}{}_{}_", scope, id, i);
      text += fmt::format("  subgraph cluster_{} {{\n  label={};\n", inner,
                          dot_label(listing.body_name(id, i)));
      append_dot(*graph[id].bodies[i], inner, text);
      text += "  }\n";
    }
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    vertex(fmt::format("out{}", i), "doubleoctagon", spell_name(graph.outputs[i].name));
    text += fmt::format("  {0}{1} -> {0}out{2};\n", scope, graph.outputs[i].node, i);
  }
}

}  // namespace

std::string to_text(const ir::Graph& graph) {
  std::string text;
  append_graph(ir::without_derivatives(graph), spell_name(graph.name), "", text);
  return text;
}

std::string to_tree(const ir::Graph& graph) {
  std::string text;
  append_tree(graph, 0, text);
  return text;
}

std::string to_dot(const ir::Graph& graph) {
  std::string text = fmt::format("digraph {} {{\n", dot_label(spell_name(graph.name)));
  append_dot(graph, "n", text);
  return text + "}\n";
}

std::string format_elements(DType dtype, std::span<const int64_t> shape, const void* elements,
                            int64_t edge) {
  std::string text;
  append_elements(dtype, shape, static_cast<const char*>(elements), edge, text);
  return text;
}

}  // namespace kiln::text
