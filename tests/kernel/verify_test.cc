// Faults that a pass could make, planted in sound programs.
#include "ir/kernel/verify.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ir/text/parser.h"
#include "passes/kernel/to_kernels.h"
#include "passes/pipeline.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;

class PlantedFaults : public ::testing::Test {
 protected:
  void compile(const std::string& results) {
    const Target gpu = {.device = Backend::Cuda, .architecture = "sm_90", .multiprocessors = 132};
    const ir::Graph graph = text::parse("graph f(x: f32[2000, 600]) {\n" + results + "\n}");
    program = passes::to_kernels(passes::run_pipeline(graph, {.device = gpu.device}), {&gpu, 1},
                                 true, passes::Nesting::Never);
    ASSERT_EQ(fault(), "");
  }

  std::string fault() const {
    try {
      ir::verify(program, "the test");
      return "";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::Internal);
      return error.what();
    }
  }

  ir::Kernel& kernel(size_t step) { return std::get<ir::Kernel>(program.steps.at(step).action); }
  ir::Statement& last_statement(size_t step) { return kernel(step).loops.back().statements.back(); }
  ir::Expressions& expressions() const { return *program.expressions; }

  ir::Program program;
};

TEST_F(PlantedFaults, AValueOfTheWrongDType) {
  compile("return exp(x)");
  last_statement(0).value = expressions().cast(last_statement(0).value, DType::F64);
  EXPECT_THAT(fault(), HasSubstr("another dtype than its destination"));
}

TEST_F(PlantedFaults, OperandsOfTwoDTypes) {
  compile("return exp(x)");
  ir::Expr& value = last_statement(0).value;
  value = expressions().apply(ir::Function::Add, DType::F32,
                              {value, expressions().cast(value, DType::F64)});
  EXPECT_THAT(fault(), HasSubstr("operands have the wrong dtypes"));
}

TEST_F(PlantedFaults, AnAxisThatWasNeverBound) {
  compile("return exp(x)");
  last_statement(0).value =
      program.load(program.inputs[0].buffer, {expressions().variable(1, 600)});
  EXPECT_THAT(fault(), HasSubstr("a variable is out of scope"));
}

TEST_F(PlantedFaults, AColumnOfAnotherLoop) {
  compile("return softmax(x, axis=1)");
  kernel(0).loops.back().columns = 599;
  EXPECT_THAT(fault(), HasSubstr("a variable is out of scope"));
}

TEST_F(PlantedFaults, ASerialVariableOutsideItsFold) {
  compile("return exp(x)");
  last_statement(0).value =
      program.load(program.inputs[0].buffer, {expressions().variable(ir::kSerial, 9)});
  EXPECT_THAT(fault(), HasSubstr("outside a serial loop"));
}

TEST_F(PlantedFaults, KernelsInTheWrongOrder) {
  compile("return x - mean(x)");
  std::ranges::reverse(program.steps);
  EXPECT_THAT(fault(), HasSubstr("read before it is written"));
}

TEST_F(PlantedFaults, LoopsInTheWrongOrder) {
  compile("return softmax(x, axis=1)");
  std::ranges::reverse(kernel(0).loops);
  EXPECT_THAT(fault(), HasSubstr("read before it is written"));
}

TEST_F(PlantedFaults, ALocalInTwoKernels) {
  compile("return softmax(x, axis=1)");
  program.steps.push_back(program.steps[0]);
  EXPECT_THAT(fault(), HasSubstr("two kernels use one Local"));
}

TEST_F(PlantedFaults, ATotalFusedWithItsReader) {
  compile("return x / sum(x)");
  kernel(0).loops.push_back(kernel(program.steps.size() - 1).loops.back());
  EXPECT_THAT(fault(), HasSubstr("reads a total that all its rows share"));
}

TEST_F(PlantedFaults, AnArgumentOverwritten) {
  compile("return exp(x)");
  ir::Expr& destination = last_statement(0).destination;
  destination = program.load(program.inputs[0].buffer, destination->operands);
  EXPECT_THAT(fault(), HasSubstr("an argument is written"));
}

TEST_F(PlantedFaults, AnOutputLeftOut) {
  compile("return exp(x)");
  program.steps.clear();
  EXPECT_THAT(fault(), HasSubstr("an output is never written"));
}

TEST_F(PlantedFaults, AResultThatOneBranchLeavesOut) {
  compile("return cond(x[0, 0] > 0, lambda: exp(x), lambda: -x)");
  std::get<ir::Control>(program.steps.back().action).bodies[1].clear();
  EXPECT_THAT(fault(), HasSubstr("an output is never written"));
}

TEST_F(PlantedFaults, ABodyHoistedOutOfItsLoop) {
  compile("return scan(lambda c, row: (c * row, c), x[0], x)");
  const auto is_loop = [](const ir::Step& step) {
    return std::holds_alternative<ir::Control>(step.action);
  };
  const auto loop = std::ranges::find_if(program.steps, is_loop);
  ASSERT_NE(loop, program.steps.end());
  const ir::Step hoisted = std::get<ir::Control>(loop->action).bodies[0][0];
  program.steps.insert(loop, hoisted);
  EXPECT_THAT(fault(), HasSubstr("a counter is used outside its loop"));
}

}  // namespace
}  // namespace kiln
