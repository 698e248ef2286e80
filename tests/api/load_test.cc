// Modules in files and caches, the choice among their targets, and the C interface.
#include "kiln/load.h"
#include "runtime/cpu/architecture.h"

#include <filesystem>

#include "api/dlpack.h"
#include "api/store.h"
#include "base/file.h"
#include "kiln/c_api.h"
#include "runtime/executable.h"
#include "runtime/serialize.h"
#include "tests/runtime/sketch.h"
#include "tests/runtime/support.h"

namespace kiln::test {
namespace {

bool is_x86() { return runtime::cpu::host_processor().family == &kX86; }

using testing::HasSubstr;

Numbers on_ten(const Function& function) { return numbers(function(Numbers{10})[0]); }

std::string bytes_of(const std::vector<format::Module>& variants) {
  return runtime::serialize(variants);
}

using Loading = OnDevice;
KILN_TEST_ON(Loading, "cpu", "cuda", "opencl");

TEST_P(Loading, AFunctionComesBackFromAFileFromBytesAndByName) {
  const Folder folder;
  const Function function = adder(device(), 1).build();
  save(function, folder / "f.kmod");
  save_named(function, "f", folder / "cache.db");
  for (const Function& loaded : {load(folder / "f.kmod"), load_bytes(save_bytes(function)),
                                 load_named("f", {device(), folder / "cache.db"})}) {
    EXPECT_EQ(on_ten(loaded), Numbers{11});
    EXPECT_EQ(save_bytes(loaded), save_bytes(function));
  }
}

TEST_P(Loading, TheBestTargetThatFitsIsChosen) {
  // Each variant adds a different amount, so the result shows which one ran.
  std::vector variants = {
      adder("cpu", 1, "x86-64").compiled(), adder("cpu", 2, "x86-64-v2").compiled(),
      adder("cuda", 3, "compute_75").compiled(), adder("cpu", 4, "x86-64").compiled(),
      adder("cpu", 6, "aarch64").compiled()};
  variants[3].units[0].target.architecture = "x86-64-v9";
  if (device().backend == Backend::OpenCl) {
    expect_error(ErrorKind::Device, "the code is for cuda:0, not opencl:0:0",
                 [&] { load_bytes(bytes_of(variants), {device()}); });
    return;
  }
  EXPECT_EQ(on_ten(load_bytes(bytes_of(variants), {device()})),
            Numbers{device().is_host() ? (is_x86() ? 12 : 16) : 13});
  variants.push_back(adder(device(), 5).compiled());
  if (!device().is_host()) {
    EXPECT_EQ(on_ten(load_bytes(bytes_of(variants))), Numbers{15});
  }
}

TEST(Modules, OneThatNothingHereRunsSaysWhy) {
  std::vector variants = {adder("cpu", 1).compiled(), adder("cpu", 1).compiled(),
                          adder("cuda:99", 1, "sm_90").compiled(),
                          adder("cpu", 1, is_x86() ? "aarch64" : "x86-64").compiled()};
  variants[0].units[0].target.architecture = "x86-64-v9";
  variants[1].units[0].imports = {is_x86() ? "_ZGVdN4v_nothing" : "nothing"};
  for (const char* reason : {"for x86-64-v9, but this processor is",
                             is_x86() ? "has no _ZGVdN4v_nothing" : "has no nothing",
                             is_x86() ? "for aarch64, but this" : "for x86-64, but this"}) {
    expect_error(ErrorKind::Device, reason, [&] { load_bytes(bytes_of(variants)); });
  }
}

using OpenCl = OnDevice;
KILN_TEST_ON(OpenCl, "opencl");

TEST_P(OpenCl, ABinaryThatTheDriverRejectsIsRebuiltFromSource) {
  std::vector variants = {adder(device(), 1).compiled()};
  format::Unit& unit = variants[0].units[0];
  unit.binary = "no driver wrote this";
  EXPECT_EQ(on_ten(load_bytes(bytes_of(variants))), Numbers{11});
  unit.target.architecture = "another device";
  EXPECT_EQ(on_ten(load_bytes(bytes_of(variants))), Numbers{11});
  unit.target.shared_bytes = 1 << 30;
  expect_error(ErrorKind::Device, "lacks the local memory",
               [&] { load_bytes(bytes_of(variants)); });
}

TEST(Modules, DamageIsRefused) {
  const std::string sound = bytes_of({adder("cpu", 1).compiled()});
  for (size_t i = 0; i < sound.size(); ++i) {
    std::string flipped = sound;
    flipped[i] ^= 1;
    expect_error(ErrorKind::File, "module", [&] { load_bytes(flipped); });
    expect_error(ErrorKind::File, "module", [&] { load_bytes(sound.substr(0, i)); });
  }
  std::string newer = sound;
  newer[8] = runtime::kFormatVersion + 1;
  expect_error(ErrorKind::File, "upgrade Kiln", [&] { load_bytes(newer); });

  const Folder folder;
  expect_error(ErrorKind::File, "No such file", [&] { load(folder / "f.kmod"); });
  write_file(folder / "f.kmod", "graph f() {}");
  expect_error(ErrorKind::File, "f.kmod: this is not a Kiln module",
               [&] { load(folder / "f.kmod"); });
  std::filesystem::resize_file(folder / "f.kmod", runtime::kMaxModuleBytes + 1);
  expect_error(ErrorKind::File, "larger than the limit", [&] { load(folder / "f.kmod"); });
}

TEST(Modules, OneThatMakesNoSenseIsRefusedDespiteItsChecksum) {
  using Change = void (*)(format::Module&);
  const format::Module sound = adder("cpu", 1).compiled();
  for (const auto& [change, fault] : std::vector<std::pair<Change, std::string>>{
           {[](auto& m) { m.inputs[0].buffer = 7; }, "no such buffer"},
           {[](auto& m) { m.buffers[1].unit = -1; }, "no such unit"},
           {[](auto& m) { m.buffers[1].bytes.symbol = 99; }, "no such symbol"},
           {[](auto& m) { m.inputs[0].shape[0].factor = 0; }, "not a multiple of a dim"},
           {[](auto& m) { m.outputs[0].buffer = 0; }, "lacks a buffer of its own"},
           {[](auto& m) { m.steps.push_back({format::LibraryCall{}}); }, "the wrong operands"},
           {[](auto& m) { m.units[0].binary.clear(); }, "no code for a launch"},
           {[](auto& m) { std::get<format::Launch>(m.steps[0].action).entry = "x"; }, "has no 'x'"},
           {[](auto& m) {
              for (int i = 0; i < 100; ++i) m.steps = {{format::Loop{.body = m.steps}}};
            },
            "nested too deeply"}}) {
    std::vector variants = {sound};
    change(variants[0]);
    expect_error(ErrorKind::File, fault, [&] { load_bytes(bytes_of(variants)); });
  }
}

class FromC : public OnDevice {
 protected:
  void TearDown() override { kiln_free(function); }
  void load(Sketch sketch) {
    const std::string bytes = bytes_of({sketch.compiled()});
    ASSERT_EQ(kiln_load_bytes(bytes.data(), bytes.size(), GetParam(), &function), KILN_OK);
  }
  static DLTensor tensor(Numbers& values, int64_t& size) {
    size = std::ssize(values);
    return {values.data(), {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &size};
  }

  KilnFunction* function = nullptr;
};
KILN_TEST_ON(FromC, "cpu", "cuda", "opencl");

TEST_P(FromC, CallsWriteTheCallersTensorsOrAllocate) {
  load(adder(device(), 1));
  size_t count = 0;
  const KilnPort* port = kiln_inputs(function, &count);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(port->name, "x");
  EXPECT_EQ(port->shape[0], -1);

  Numbers values = {0, 1, 2};
  int64_t size = 0;
  DLTensor host = tensor(values, size);
  host.byte_offset = 8;
  size = 2;
  DLManagedTensorVersioned* result = nullptr;
  ASSERT_EQ(kiln_call_allocating(function, &host, 1, &result, 1, nullptr), KILN_OK);
  EXPECT_EQ(result->dl_tensor.device.device_type, port->device.device_type);
  EXPECT_EQ(numbers(api::from_dlpack(result->dl_tensor)), (Numbers{2, 3}));
  EXPECT_EQ(kiln_call(function, &result->dl_tensor, 1, &result->dl_tensor, 1, nullptr), KILN_OK);
  EXPECT_EQ(kiln_call(function, &result->dl_tensor, 1, &host, 1, nullptr), KILN_OK);
  result->deleter(result);
  EXPECT_EQ(values, (Numbers{0, 4, 5}));
}

TEST_P(FromC, FailuresAreStatuses) {
  Sketch sketch(device());
  sketch.module.checks = {{ErrorKind::Index, "index {value}"}};
  sketch.add(sketch.kernel({sketch.input("x", 2), sketch.output(2)}, 1, "FAIL(0, a[1]);"));
  load(sketch);
  Numbers values = {1, 7};
  int64_t size = 0;
  int64_t stride = 2;
  const DLTensor good = tensor(values, size);
  const auto expect = [&](DLTensor input, KilnStatus status, const char* message) {
    DLManagedTensorVersioned* result = nullptr;
    EXPECT_EQ(kiln_call_allocating(function, &input, 1, &result, 1, nullptr), status);
    EXPECT_THAT(kiln_last_error(), HasSubstr(message));
    EXPECT_EQ(result, nullptr);
  };
  expect(good, KILN_INDEX_ERROR, "index 7");
  expect({good.data, good.device, 1, good.dtype, &size, &stride}, KILN_VALUE_ERROR,
         "inputs[0]: a tensor must be dense");
  expect({good.data, good.device, 1, {kDLFloat, 128, 1}, &size}, KILN_TYPE_ERROR, "128 bits");
  expect({good.data, good.device, 1, {kDLBfloat, 16, 1}, &size}, KILN_TYPE_ERROR, "is bf16");
  expect({good.data, good.device, 1, {kDLComplex, 64, 1}, &size}, KILN_TYPE_ERROR, "is c64");
  expect({good.data, {kDLMetal, 0}, 1, good.dtype, &size}, KILN_DEVICE_ERROR, "no device");
  expect({good.data, good.device, 1, good.dtype, nullptr}, KILN_VALUE_ERROR, "no shape");
  expect({nullptr, good.device, 1, good.dtype, &size}, KILN_VALUE_ERROR, "null address");
  EXPECT_EQ(kiln_call(function, &good, 1, nullptr, 0, nullptr), KILN_TYPE_ERROR);
  EXPECT_EQ(kiln_call(nullptr, &good, 1, &good, 1, nullptr), KILN_VALUE_ERROR);
  KilnFunction* missing = function;
  EXPECT_EQ(kiln_load("missing.kmod", nullptr, &missing), KILN_FILE_ERROR);
  EXPECT_EQ(missing, nullptr);
}

}  // namespace
}  // namespace kiln::test
