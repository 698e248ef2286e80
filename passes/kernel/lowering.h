// Turns each op of a graph into a loop nest, and each view into an index map.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "passes/kernel/operation.h"

namespace kiln::passes {

inline bool is_empty(const Shape& shape) { return std::ranges::count(shape, Extent(0)) > 0; }

// Fills in the program's buffers, ports and checks, and returns its work. With
// `are_products_large`, which tests force, small ones too are left to a library or a sweep.
std::vector<Block> lower(const ir::Graph& original, ir::Program& program, bool are_products_large);

// One graph or body being lowered. Its methods are in the files lowering*.cc.
class Lowering {
 public:
  // What the bodies of a graph share with it.
  struct Shared {
    std::map<std::tuple<ErrorKind, std::string, Extent>, int> check_numbers;
    bool are_products_large = false;
  };

  Lowering(const ir::Graph& graph, ir::Program& program, Shared& shared, bool is_body = true);

  // `inputs` gives the element of each of the graph's inputs.
  void run(std::span<const ir::Expr> inputs);
  ir::BufferId claim_as_output(ir::NodeId id);
  // Lets small updates overwrite a large state, once nothing can fail any more.
  void own_state(ir::Expr element);
  bool has_overwritten(ir::BufferId state) const { return overwritten_states_.contains(state); }
  // After all other outputs: gives those states their next values, where they lack them.
  void finish_states();
  std::vector<Block> take_blocks() { return std::move(blocks_); }
  // An element of a buffer that Kiln did not write. There, any byte but 0 is a true bool.
  ir::Expr foreign(ir::BufferId buffer);

 private:
  void lower(ir::NodeId id);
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
  ir::Expr gather(const ir::Node& node, ir::NodeId id);
  ir::Expr checked_once(ir::Expr index, const ir::Node& node, Extent size);
  ir::Expr scatter(const ir::Node& node, ir::NodeId id);
  ir::Expr check(const ir::Node& node);
  ir::Expr transfer(const ir::Node& node);

  ir::Expr measure(const ir::Node& node);
  ir::Expr index_of(Extent extent);
  ir::Expr ramp(ir::NodeId id);
  void require(const ir::SizeRule& rule, int device_index);

  ir::Expr matmul(const ir::Node& node);
  Operation product_of(const ir::Node& node);
  ir::Expr inline_matmul(const ir::Node& node);
  struct Matrix {
    ir::BufferId buffer;
    bool transposed = false, shared = false;
  };
  Matrix matrix(ir::NodeId id);
  std::vector<ir::Expr> library_call(const ir::Node& node);
  ir::Expr sort(const ir::Node& node, ir::NodeId id);
  // How many of a sorted row's first elements are read, and how many of its last, if few are.
  struct Ends {
    std::optional<int64_t> first, last;
  };
  Ends ends_read(ir::NodeId id, int axis, Extent start, int64_t step, Extent length);
  ir::Expr select(const ir::Node& node, int64_t count, bool from_end);
  std::vector<ir::Expr> custom_call(const ir::Node& node);

  std::vector<ir::Expr> loop(const ir::Node& node, ir::NodeId id);
  const ir::Node* counter_of(const ir::Node& loop) const;
  ir::Expr capture_for(const ir::Node& loop, size_t position);
  // Some of a loop's trips: `count` times `at_once` of them, after the `first`.
  struct Stretch {
    Extent first, count;
    int at_once = 1;
  };
  void emit_trips(const ir::Node& node, ir::Control control, Stretch stretch,
                  std::span<const ir::Expr> operands, std::span<const ir::Expr> results);
  std::vector<ir::Expr> stored_outputs(size_t count);
  void end_trip(ir::Control& control, std::span<const ir::Expr> carries, ir::BufferId first_inner);
  void note_if_any(ir::Expr flags, const Shape& shape, const ir::Control& control);
  std::vector<ir::Expr> branch(const ir::Node& node, ir::NodeId id);
  ir::Expr overwritten_operand(const ir::Node& node, ir::NodeId id, size_t result);
  void emit_control(ir::Control control, std::vector<std::vector<Block>> bodies,
                    ir::BufferId first_inner);

  // Lets the buffer be overwritten once its contents are no longer needed, if it is large.
  void own(ir::Expr element);
  // The owned buffer that the element is the whole of, or -1.
  ir::BufferId owned_buffer(ir::Expr element, const Shape& shape);
  // Whether `user` may now overwrite the buffer, from a new block on. All its other readers have
  // then been lowered, or have their own copy. It keeps its operands at those positions in place.
  bool take(ir::BufferId buffer, ir::NodeId user, const std::set<size_t>& kept);
  // The operand's element if `user` may have its buffer for a result, and otherwise null.
  ir::Expr take_operand(ir::NodeId user, size_t position);
  bool is_whole(ir::Expr element, const Shape& shape);
  bool lower_early(ir::NodeId id);
  void note_holder(ir::NodeId id);
  bool is_small_part(const Shape& part, ir::BufferId buffer);
  ir::Expr concatenate_in_place(const ir::Node& node, ir::NodeId id);
  void begin_block();
  void begin_update(ir::BufferId buffer);
  void store_piece(ir::NodeId piece, ir::Expr destination);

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
  Shared& shared_;
  std::vector<Block> blocks_ = {Block()};
  // Of each node: its element at the point named by the variables of its axes. Reading one costs
  // at most a load, since only views, constants and positions are not stored.
  std::vector<ir::Expr> elements_;
  std::map<ir::NodeId, std::vector<ir::Expr>> results_;  // Of nodes that have several.
  std::span<const ir::Expr> inputs_;
  bool is_body_;

  enum class Progress : uint8_t { Waiting, Begun, Done };
  std::vector<Progress> progress_;
  std::vector<std::vector<ir::NodeId>> users_;
  std::set<ir::NodeId> fences_;  // Those that end a block.
  // The owned buffers, each with the nodes whose elements read its present contents.
  std::map<ir::BufferId, std::vector<ir::NodeId>> holders_;
  std::set<ir::BufferId> taking_, overwritten_states_;
  // Of a concatenation: the block, and the range of its items that store the pieces.
  std::map<ir::NodeId, std::array<size_t, 3>> pieces_;
};

}  // namespace kiln::passes
