// The transformations of kiln/ops.h in the fuller forms that graph files and Python need.
#pragma once

#include "ir/builder.h"

namespace kiln::ir {

struct Results {
  Values differentiated, others;
};
using Differentiable = std::function<Results(const Values&)>;

// `results` are the differentiated ones, and then the others.
struct Derived {
  Values results, derivatives;
};

// The tangent of each differentiated result. An undefined tangent stands for zero.
Derived jvp(const Differentiable& function, const Values& primals, const Values& tangents);

// The results, and a function from the cotangents of the differentiated ones to those of `primals`.
std::pair<Values, Body> vjp(const Differentiable& function, const Values& primals);

enum class Mode : uint8_t { Forward, Reverse };
// For each differentiated result in turn, a block for each argument, with the axes of both.
Derived jacobian(const Differentiable& function, const Values& arguments, Mode mode);

// As kiln::vmap, but `out_axis` is asked once the function has run, for the result at a position.
Values vmap(const Body& function, const Values& arguments, const std::vector<Axis>& in_axes,
            const std::function<Axis(size_t)>& out_axis);

// Whether the trips of a for_loop run as rows, and if not, why.
struct Verdict {
  std::string reason;  // Empty if they do. "{}" stands for the carry, if it names one.
  int carry = -1;
};
// As kiln::for_loop. `is_inner` says that it stands in another loop.
Values for_loop(const Value& count, const CountedBody& body, const Values& initial, bool is_inner,
                Verdict& verdict);

// As kiln::cond, but the functions run by turns, as for trace_bodies, and light work on scalars is
// done on both sides in place of branching.
Values choose(const Value& predicate, const std::vector<Body>& functions);

}  // namespace kiln::ir
