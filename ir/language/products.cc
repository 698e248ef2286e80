// Matrix products, contractions and convolution.
#include <algorithm>
#include <map>

#include "base/fail.h"
#include "ir/primitives.h"

namespace kiln {
namespace {

// Letters, and for the axes of an ellipsis negative numbers, counted from its right.
using Labels = std::vector<int>;

struct Factor {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

int axis_of(const Factor& factor, int label) {
  return static_cast<int>(std::ranges::find(factor.labels, label) - factor.labels.begin());
}

Shape lengths_of(const Factor& factor, const Labels& labels) {
  Shape shape;
  for (const int label : labels) shape.push_back(factor.value.shape()[axis_of(factor, label)]);
  return shape;
}

// One axis for each group of labels.
Value grouped(const Factor& factor, const std::vector<Labels>& groups) {
  std::vector<int> order;
  Shape shape;
  for (const Labels& group : groups) {
    for (const int label : group) order.push_back(axis_of(factor, label));
    shape.push_back(ir::symbols_of(factor.value).product(lengths_of(factor, group)));
  }
  return reshape(transpose(factor.value, order), shape);
}

Factor sum_others(const Factor& factor, const Labels& kept, const Labels& also_kept) {
  std::vector<int64_t> axes;
  Labels labels;
  for (const int label : factor.labels) {
    if (has(kept, label) || has(also_kept, label)) {
      labels.push_back(label);
    } else {
      axes.push_back(axis_of(factor, label));
    }
  }
  return {ir::reduce(factor.value, ir::Reduction::Sum, axes), labels};
}

// The product, summed over the labels that are not `kept`.
Factor contract(Factor a, Factor b, const Labels& kept) {
  a = sum_others(a, kept, b.labels);
  b = sum_others(b, kept, a.labels);
  Labels batch, rows, inner, columns;
  for (const int label : a.labels) {
    if (has(b.labels, label))
      ir::match_lengths(a.value, axis_of(a, label), b.value, axis_of(b, label));
    if (has(b.labels, label) && lengths_of(a, {label}) != lengths_of(b, {label})) {
      fail(ErrorKind::Value, "a product pairs axes of different lengths, in {} and {}",
           ir::describe(a.value), ir::describe(b.value));
    }
    (!has(b.labels, label) ? rows : has(kept, label) ? batch : inner).push_back(label);
  }
  std::ranges::copy_if(b.labels, std::back_inserter(columns),
                       [&](int label) { return !has(a.labels, label); });
  std::vector<Labels> a_groups{rows, inner}, b_groups{inner, columns};
  if (!batch.empty()) {
    for (auto* groups : {&a_groups, &b_groups}) groups->insert(groups->begin(), batch);
  }
  const Value left = grouped(a, a_groups), right = grouped(b, b_groups);
  Labels labels = batch;
  labels.insert(labels.end(), rows.begin(), rows.end());
  Shape shape = lengths_of(a, labels);
  for (const int label : columns)
    labels.push_back(label), shape.push_back(lengths_of(b, {label})[0]);
  return {reshape(inner.empty() ? left * right : matmul(left, right), shape), labels};
}

// `rank` is that of the operand; for the output, the ellipsis stands for `ellipsis_rank` axes.
Labels parse_labels(std::string_view text, std::optional<int> rank, int ellipsis_rank = 0) {
  const size_t dots = text.find("...");
  Labels labels;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == dots) {
      const int count = rank ? *rank - static_cast<int>(text.size() - 3) : ellipsis_rank;
      for (int label = -count; label < 0; ++label) labels.push_back(label);
      i += 2;
    } else if ((text[i] >= 'a' && text[i] <= 'z') || (text[i] >= 'A' && text[i] <= 'Z')) {
      labels.push_back(text[i]);
    } else {
      fail(ErrorKind::Value, "einsum's subscripts '{}' must be letters and at most one '...'",
           text);
    }
  }
  if (rank && std::ssize(labels) != *rank) {
    fail(ErrorKind::Value, "einsum's subscripts '{}' do not fit an operand of rank {}", text,
         *rank);
  }
  return labels;
}

// Takes the diagonal of each repeated label.
Factor without_repeats(Factor factor) {
  for (size_t second = 1; second < factor.labels.size();) {
    const int label = factor.labels[second], first = axis_of(factor, label);
    if (first == static_cast<int>(second)) {
      ++second;
      continue;
    }
    if (factor.value.shape()[first] != factor.value.shape()[second]) {
      fail(ErrorKind::Value, "einsum repeats '{}' on axes of different lengths",
           static_cast<char>(label));
    }
    factor.value = moveaxis(diagonal(factor.value, 0, first, static_cast<int>(second)), -1, first);
    factor.labels.erase(factor.labels.begin() + static_cast<int>(second));
  }
  return factor;
}

Labels output_labels(std::optional<std::string_view> text, const std::map<int, int>& uses) {
  const int ellipsis_rank = uses.empty() ? 0 : std::max(-uses.begin()->first, 0);
  Labels labels = text ? parse_labels(*text, {}, ellipsis_rank) : Labels();
  for (const auto [label, count] : uses) {
    if (!text && (label < 0 || count == 1)) labels.push_back(label);
  }
  for (const int label : labels) {
    if (!uses.contains(label) || std::ranges::count(labels, label) > 1) {
      fail(ErrorKind::Value, "einsum's output has '{}' twice, or no operand has it",
           static_cast<char>(label));
    }
  }
  if (ellipsis_rank > 0 && !has(labels, -1))
    fail(ErrorKind::Value, "einsum's output needs a '...'");
  return labels;
}

// Each step takes in the factor that leaves the smallest result.
Value contract_all(std::vector<Factor> factors, const Labels& output) {
  const Symbols& symbols = ir::symbols_of(factors[0].value);
  std::map<int, Extent> lengths;
  std::map<int, int> waiting;  // How many factors still to come have each label.
  for (const Factor& factor : factors) {
    for (const int label : factor.labels) {
      if (waiting[label]++ == 0 || lengths[label] == 1)
        lengths[label] = lengths_of(factor, {label})[0];
    }
  }
  for (Factor& factor : factors) {
    for (const int label : Labels(factor.labels)) {
      if (lengths[label] == 1 || lengths_of(factor, {label})[0] != 1) continue;
      factor.value = squeeze(factor.value, axis_of(factor, label));
      std::erase(factor.labels, label);
      --waiting[label];
    }
  }
  std::optional<Factor> product;
  const auto kept_after = [&](const Factor& next) {
    Labels kept;
    for (const auto [label, count] : waiting) {
      const int own = has(next.labels, label) ? 1 : 0;
      const bool is_present = own > 0 || (product && has(product->labels, label));
      if (is_present && (count > own || has(output, label))) kept.push_back(label);
    }
    return kept;
  };
  while (!factors.empty()) {
    const auto next = std::ranges::min_element(factors, {}, [&](const Factor& factor) {
      double size = 1;
      for (const int label : kept_after(factor)) size *= symbols.estimate(lengths[label]);
      return product || factors.size() > 2 ? size : 0;
    });
    const Labels kept = kept_after(*next);
    product = product ? contract(*product, *next, kept) : sum_others(*next, kept, {});
    for (const int label : next->labels) --waiting[label];
    factors.erase(next);
  }
  std::vector<Labels> groups;
  for (const int label : output) groups.push_back({label});
  return grouped(*product, groups);
}

}  // namespace

Value matmul(const Value& left, const Value& right) {
  Value a = left, b = right;
  if (a.rank() > 0 && b.rank() > 0)
    ir::match_lengths(a, a.rank() - 1, b, std::max(b.rank() - 2, 0));
  if (a.rank() == 0 || b.rank() == 0 || a.shape().back() != b.shape()[std::max(b.rank() - 2, 0)]) {
    fail(ErrorKind::Value, "matmul of {} and {}: the inner sizes differ, or one is a scalar",
         ir::describe(a), ir::describe(b));
  }
  const DType dtype = result_type({a, b});
  if (is_complex(dtype) && is_complex(a.dtype()) != is_complex(b.dtype())) {
    return complex(matmul(real(a), real(b)),
                   is_complex(a.dtype()) ? matmul(imag(a), b) : matmul(a, imag(b)));
  }
  if (dtype == DType::Bool) return matmul(a.astype(DType::F32), b.astype(DType::F32)) != 0;
  if (a.rank() == 1) return squeeze(matmul(expand_dims(a, 0), b), b.rank() == 1 ? -1 : -2);
  if (b.rank() == 1) return squeeze(matmul(a, expand_dims(b, 1)), -1);
  Symbols& symbols = ir::symbols_of(a);
  Shape a_batch(a.shape().begin(), a.shape().end() - 2),
      b_batch(b.shape().begin(), b.shape().end() - 2);
  if (!a_batch.empty() && b_batch.empty()) {
    // One large product, whose gradient is one too.
    const Extent rows = symbols.product(std::span(a.shape()).first(a.rank() - 1));
    return reshape(matmul(reshape(a, {rows, a.shape().back()}), b),
                   ir::with_extent(a.shape(), a.rank() - 1, b.shape().back()));
  }
  const Values operands = ir::broadcast_batches(a.astype(dtype), b.astype(dtype));
  return ir::emit(a.graph(), {.op = ir::Op::Matmul}, operands);
}

Value dot(const Value& a, const Value& b) {
  if (a.rank() == 0 || b.rank() == 0) return a * b;
  return b.rank() <= 2 ? matmul(a, b) : tensordot(a, b, {-1}, {-2});
}

Value outer(const Value& a, const Value& b) { return expand_dims(ravel(a), 1) * ravel(b); }

Value tensordot(const Value& a, const Value& b, const std::vector<int>& a_axes,
                const std::vector<int>& b_axes) {
  if (a_axes.size() != b_axes.size())
    fail(ErrorKind::Value, "tensordot needs as many axes of each array");
  const auto left_axes = ir::normalize_axes(a_axes, a.rank()),
             right_axes = ir::normalize_axes(b_axes, b.rank());
  const Graph graph = ir::builder_of({a, b});
  Factor left{graph.number(a)}, right{graph.number(b)};
  for (int axis = 0; axis < a.rank() + b.rank(); ++axis)
    (axis < a.rank() ? left : right).labels.push_back(axis);
  Labels kept = left.labels;
  kept.insert(kept.end(), right.labels.begin(), right.labels.end());
  for (size_t i = 0; i < a_axes.size(); ++i) {
    std::erase(kept, right.labels[right_axes[i]] = left.labels[left_axes[i]]);
  }
  return contract(left, right, kept).value;
}

Value einsum(std::string_view subscripts, const Values& operands) {
  constexpr size_t kMaxOperands = 64;
  std::string text(subscripts);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view inputs = std::string_view(text).substr(0, arrow);
  if (std::ranges::count(inputs, ',') + 1 != std::ssize(operands) ||
      operands.size() > kMaxOperands) {
    fail(ErrorKind::Value, "einsum needs subscripts for each operand, and takes at most {}",
         kMaxOperands);
  }
  const Graph graph = ir::builder_of(operands);
  const DType dtype = result_type(operands);
  std::vector<Factor> factors;
  std::map<int, int> uses;
  for (const Value& operand : operands) {
    const std::string_view own = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(own.size() + 1, inputs.size()));
    const Labels labels = parse_labels(own, operand.rank());
    for (const int label : labels) ++uses[label];
    factors.push_back(without_repeats({ir::convert(graph.number(operand), dtype), labels}));
  }
  std::optional<std::string_view> output;
  if (arrow != std::string::npos) output = std::string_view(text).substr(arrow + 2);
  return contract_all(factors, output_labels(output, uses));
}

namespace {

constexpr int64_t kFewestRuns = 8, kMostRuns = 32, kUsualRun = 12, kLongestInRuns = 640;

// The products of the taps with each window, as a short loop over runs that are written out. Its
// vectors then go across windows, where those along one would each end in a sum of their lanes.
Value sums_in_runs(const Value& x, const Value& taps, const Value& starts) {
  const int64_t width = taps.shape()[0].factor;
  const int64_t count = std::clamp(width / kUsualRun, kFewestRuns, kMostRuns), run = width / count;
  const auto terms = [&](const Value& places) {
    return x[expand_dims(starts, 1) + places] * taps[places];
  };
  const Value firsts = x.graph().arange(count) * run;
  Value runs = terms(firsts);
  for (int64_t i = 1; i < run; ++i) runs = runs + terms(firsts + i);
  return ir::reduce(runs, ir::Reduction::Sum, {1}) +
         ir::reduce(terms(x.graph().arange(count * run, width)), ir::Reduction::Sum, {1});
}

}  // namespace

Value convolve(const Value& a, const Value& v, std::string_view mode) {
  if (a.rank() != 1 || v.rank() != 1) {
    fail(ErrorKind::Value, "convolve needs two vectors, not {} and {}", ir::describe(a),
         ir::describe(v));
  }
  const Graph graph = a.graph();
  const Symbols& symbols = ir::symbols_of(graph);
  if (symbols.estimate(a.shape()[0]) < symbols.estimate(v.shape()[0])) return convolve(v, a, mode);
  const auto smaller = [](const Value& x, const Value& y) {
    return ir::call_operator("minimum", {x, y});
  };
  const Value shorter = smaller(a.size(), v.size()), longer = a.size() + v.size() - shorter;
  Value first = 0, count = longer + shorter - 1;
  if (mode == "same") {
    first = ir::call_operator("floor_divide", {shorter - 1, 2}), count = longer;
  } else if (mode == "valid") {
    first = shorter - 1, count = longer - shorter + 1;
  } else if (mode != "full") {
    fail(ErrorKind::Value, "convolve has no mode '{}': write full, same or valid", mode);
  }
  const DType dtype = result_type({a, v});
  const Value x = a.astype(computes_in(dtype)), taps = flip(v.astype(computes_in(dtype)));
  const Value lead = ir::call_operator("maximum", {v.size() - 1, 0});
  const Value padded = pad(x, {{graph.extent(lead), graph.extent(lead)}});
  // Terms beyond the ends are dropped, not multiplied by zero, since the other factor may be NaN.
  const auto part = [&](const Value& rows, bool is_inside) {
    const Value positions = expand_dims(rows, 1) + graph.arange(v.size());
    const Value terms = is_inside ? x[positions - lead] * taps
                                  : where((positions >= lead) & (positions < lead + a.size()),
                                          padded[positions] * taps, false);
    return ir::reduce(terms, ir::Reduction::Sum, {1});
  };
  const auto edge = [&](const Value& from, const Value& to) {
    return part(graph.arange(from, to), false);
  };
  const Extent length = a.shape()[0], width = v.shape()[0];
  const Value end = first + count;
  Value sums = edge(first, end);
  if (width.is_static() && symbols.at_most(width, length)) {
    // Neighbouring sums that run side by side read each of many taps once for all.
    const int together = length.is_static() && width.factor > kLongestInRuns ? 4 : 1;
    const Value stop = together == 1 ? a.size() : a.size() - (a.size() - lead) % together;
    Values columns;
    for (int i = 0; i < together; ++i) {
      const Value rows = graph.arange(lead, stop, together) + i;
      const bool is_short = width.factor >= 2 * kFewestRuns && width.factor <= kLongestInRuns;
      columns.push_back(is_short ? sums_in_runs(x, taps, rows - lead) : part(rows, true));
    }
    sums = concatenate({edge(first, lead), ravel(stack(columns, 1)), edge(stop, end)});
  }
  return check(sums.astype(dtype), shorter > 0, "convolve needs arrays that are not empty");
}

}  // namespace kiln
