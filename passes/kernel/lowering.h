// Turns each op of a graph into a loop nest, and each view into an index map.
#pragma once

#include <algorithm>
#include <map>

#include "passes/kernel/operation.h"

namespace kiln::passes {

inline bool is_empty(const Shape& shape) { return std::ranges::count(shape, Extent(0)) > 0; }

// Fills in the program's buffers, ports and checks, and returns its work.
std::vector<Block> lower(const ir::Graph& graph, ir::Program& program);

// One graph or body being lowered. Its methods are in the files lowering*.cc.
class Lowering {
 public:
  using CheckNumbers = std::map<std::tuple<ErrorKind, std::string, Extent>, int>;

  Lowering(const ir::Graph& graph, ir::Program& program, CheckNumbers& checks);

  // `inputs` gives the element of each of the graph's inputs.
  void run(std::span<const ir::Expr> inputs);
  ir::BufferId claim_as_output(ir::NodeId id);
  std::vector<Block> take_blocks() { return std::move(blocks_); }
  // An element of a buffer that Kiln did not write. There, any byte but 0 is a true bool.
  ir::Expr foreign(ir::BufferId buffer);

 private:
  ir::Expr lower_node(const ir::Node& node, ir::NodeId id);
  ir::Expr view(const ir::Node& node);
  ir::Expr reshape(ir::Expr element, const Shape& from, const Shape& to);
  ir::Expr concatenate(const ir::Node& node, ir::NodeId id);
  bool rearranges_one_array(const ir::Node& node, ir::NodeId id);
  ir::Expr select_piece(const ir::Node& node);
  ir::Expr reduce(const ir::Node& node, const Shape& domain, ir::Expr value, ir::Dependence reduced,
                  ir::Reduction reduction);
  ir::Expr cumulative(const ir::Node& node);
  std::vector<ir::Expr> checked_index(const ir::Node& node, size_t first, const Shape& domain);
  ir::Expr gather(const ir::Node& node);
  ir::Expr scatter(const ir::Node& node);
  ir::Expr check(const ir::Node& node);
  ir::Expr measure(const ir::Node& node);
  ir::Expr transfer(const ir::Node& node);

  ir::Expr matmul(const ir::Node& node);
  ir::Expr inline_matmul(const ir::Node& node);
  struct Matrix {
    ir::BufferId buffer;
    bool transposed = false, shared = false;
  };
  Matrix matrix(ir::NodeId id);
  std::vector<ir::Expr> library_call(const ir::Node& node);
  std::vector<ir::Expr> custom_call(const ir::Node& node);

  std::vector<ir::Expr> loop(const ir::Node& node);
  std::vector<ir::Expr> branch(const ir::Node& node);
  void emit_control(ir::Control control, std::vector<std::vector<Block>> bodies,
                    ir::BufferId first_inner);

  int device_index_of(const ir::Node& node) const;
  int check_number(ir::Check check);
  ir::BufferId temporary(DType dtype, const Shape& shape, int device_index);
  ir::Expr whole(ir::BufferId buffer);
  ir::Expr at(ir::Expr element, std::span<const ir::Expr> index);
  ir::Expr compute(DType dtype, const Shape& shape, int device_index, ir::Expr value);
  bool is_laid_out(ir::Expr element, std::span<const ir::Expr> index, const Shape& shape);
  ir::BufferId in_memory(ir::NodeId id);
  void store(ir::Expr destination, const Shape& domain, ir::Expr value);
  void emit(Operation operation);
  void emit(ir::Call call);

  const ir::Graph& graph_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  CheckNumbers& checks_;
  std::vector<Block> blocks_ = {Block()};
  // Of each node: its element at the point named by the variables of its axes. Reading one costs
  // at most a load, since only views, constants and positions are not stored.
  std::vector<ir::Expr> elements_;
  std::map<ir::NodeId, std::vector<ir::Expr>> results_;  // Of nodes that have several.
};

}  // namespace kiln::passes
