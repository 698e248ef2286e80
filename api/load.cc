#include "kiln/load.h"

#include "api/store.h"
#include "base/fail.h"
#include "base/file.h"
#include "cache/cache.h"
#include "cache/recovery.h"
#include "runtime/executable.h"
#include "runtime/interrupt.h"
#include "runtime/serialize.h"

namespace kiln {
namespace {

Function load_from(std::string_view bytes, std::string_view source, const LoadOptions& options) {
  try {
    return load_bytes(bytes, options);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", source, error.what());
  }
}

std::span<const format::Module> variants_of(const Function& function) {
  return {&function.executable().module, 1};
}

}  // namespace

std::string api::label_of(std::span<const format::Module> variants) {
  std::string targets;
  for (const format::Module& variant : variants) {
    for (const format::Unit& unit : variant.units) {
      const Device device = unit.target.device;
      if (!targets.empty()) targets += &unit == variant.units.data() ? ", " : " + ";
      targets += device.backend == Backend::OpenCl ? device.name() : unit.target.architecture;
    }
  }
  return variants.front().name + " for " + targets;
}

void api::save_variants(std::span<const format::Module> variants, const std::string& path) {
  cache::refuse_to_overwrite_cache(path);
  write_file(path, runtime::serialize(variants));
}

void api::save_variants_named(std::span<const format::Module> variants, const std::string& name,
                              const std::string& cache) {
  cache::Cache(cache, runtime::check_interrupt)
      .put_named(name, label_of(variants), runtime::serialize(variants));
}

Function load(const std::string& path, const LoadOptions& options) {
  return load_from(read_file(path, runtime::kMaxModuleBytes), path, options);
}

Function load_bytes(std::string_view bytes, const LoadOptions& options) {
  return runtime::instantiate_best(runtime::deserialize(bytes), options.device);
}

Function load_named(const std::string& name, const LoadOptions& options) {
  return load_from(cache::Cache(options.cache, runtime::check_interrupt).find_named(name), name,
                   options);
}

void save(const Function& function, const std::string& path) {
  api::save_variants(variants_of(function), path);
}

std::string save_bytes(const Function& function) {
  return runtime::serialize(variants_of(function));
}

void save_named(const Function& function, const std::string& name, const std::string& cache) {
  api::save_variants_named(variants_of(function), name, cache);
}

}  // namespace kiln
