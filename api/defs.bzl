"""Compiling a graph file into an app at build time."""

_ALL_CPUS = ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"]

_HEADER = """\
/* The bytes of {file}, for kiln::load_bytes or kiln_load_bytes. */
#pragma once
#include <stddef.h>
#ifdef __cplusplus
extern "C" {{
#endif
extern const char {name}_kmod[];
extern const size_t {name}_kmod_size;
#ifdef __cplusplus
}}
#endif
"""

_ASSEMBLY = """\
.section .rodata
.global {name}_kmod, {name}_kmod_size
.hidden {name}_kmod, {name}_kmod_size
{name}_kmod:
.incbin "{path}"
1:
.balign 8
{name}_kmod_size:
.quad 1b - {name}_kmod
.section .note.GNU-stack, "", @progbits
"""

def _compile_impl(ctx):
    arguments = ctx.actions.args()
    arguments.add_all([ctx.file.src, "--cache", "off", "-o", ctx.outputs.module])
    arguments.add_all(ctx.attr.arch, before_each = "--arch")
    arguments.add_all(["{}={}".format(*dim) for dim in ctx.attr.dims.items()], before_each = "--dim")
    if ctx.attr.relaxed:
        arguments.add("--relaxed")
    ctx.actions.run(
        executable = ctx.executable._compiler,
        arguments = [arguments],
        inputs = [ctx.file.src],
        outputs = [ctx.outputs.module],
        mnemonic = "KilnCompile",
    )
    fields = {"file": ctx.outputs.module.basename, "name": ctx.attr.symbol, "path": ctx.outputs.module.path}
    ctx.actions.write(ctx.outputs.header, _HEADER.format(**fields))
    ctx.actions.write(ctx.outputs.assembly, _ASSEMBLY.format(**fields))

_compile = rule(
    implementation = _compile_impl,
    attrs = {
        "arch": attr.string_list(),
        "assembly": attr.output(),
        "dims": attr.string_dict(),
        "header": attr.output(),
        "module": attr.output(),
        "relaxed": attr.bool(),
        "src": attr.label(allow_single_file = [".kiln"]),
        "symbol": attr.string(),
        # Each build compiles for every processor, so the app's own build of the compiler serves.
        "_compiler": attr.label(default = "//tools:ir-compile", executable = True, cfg = "target"),
    },
)

def kiln_module(name, src, arch = _ALL_CPUS, dims = {}, relaxed = False, **kwargs):
    """Makes <name>.kmod, and a cc_library that holds it and links the loader.

    The library's header, <name>.h, declares <name>_kmod and <name>_kmod_size.

    Args:
      name: A C identifier.
      src: A .kiln file.
      arch: A variant is compiled for each, as with `ir-compile --arch`.
      dims: Numbers for named sizes.
      relaxed: As `ir-compile --relaxed`.
      **kwargs: For the cc_library.
    """
    if not name.replace("_", "a").isalnum() or name[0].isdigit():
        fail("the name of a kiln_module must be a C identifier, but is " + repr(name))
    _compile(
        name = name + "_compile",
        src = src,
        arch = arch,
        dims = {dim: str(size) for dim, size in dims.items()},
        relaxed = relaxed,
        symbol = name,
        module = name + ".kmod",
        header = name + ".h",
        assembly = name + ".S",
    )
    native.cc_library(
        name = name,
        srcs = [name + ".S"],
        hdrs = [name + ".h"],
        additional_compiler_inputs = [name + ".kmod"],
        deps = [Label("//api:load")],
        **kwargs
    )
