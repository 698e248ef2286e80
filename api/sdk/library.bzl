"""The SDK's shared libraries."""

def _public_headers_impl(ctx):
    headers = ctx.attr.library[CcInfo].compilation_context.headers.to_list()
    return [DefaultInfo(files = depset([each for each in headers if "/include/kiln/" in each.path]))]

_public_headers = rule(
    implementation = _public_headers_impl,
    attrs = {"library": attr.label(providers = [CcInfo])},
)

def sdk_library(name, library):
    """Makes lib<name>.so, which exports only what the library's public headers declare.

    Args:
      name: Also the prefix of the target <name>_headers.
      library: A cc_library with alwayslink, whose code reaches all the rest.
    """
    _public_headers(name = name + "_headers", library = library)
    native.genrule(
        name = name + "_exports",
        srcs = [name + "_headers"],
        outs = [name + ".lds"],
        cmd = "$(location exports.sh) $(SRCS) > $@",
        tools = ["exports.sh"],
    )
    native.cc_binary(
        name = "lib{}.so".format(name),
        srcs = ["exception_state.cc"],
        additional_linker_inputs = [name + ".lds"],
        linkopts = [
            "-Wl,--version-script=$(location {}.lds)".format(name),
            "-Wl,-soname,lib{}.so".format(name),
            # Worker threads and exit handlers outlive any dlclose.
            "-Wl,--gc-sections,--strip-all,-z,nodelete",
        ],
        linkshared = True,
        deps = [library],
    )
