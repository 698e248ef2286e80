"""Generates the definition of kiln::api::build_id()."""

_SourcesInfo = provider("The project's own files that a target is built from.", fields = ["files"])
_EDGES = ["deps", "implementation_deps", "data"]

def _sources_impl(target, ctx):
    if target.label.workspace_name != ctx.attr._home.label.workspace_name:
        return [_SourcesInfo(files = depset())]
    own = [getattr(ctx.rule.files, name, []) for name in ["srcs", "hdrs", "textual_hdrs"]]
    below = [each[_SourcesInfo].files for edge in _EDGES for each in getattr(ctx.rule.attr, edge, []) if _SourcesInfo in each]
    return [_SourcesInfo(files = depset([file for files in own for file in files], transitive = below))]

_sources = aspect(
    implementation = _sources_impl,
    attr_aspects = _EDGES,
    attrs = {"_home": attr.label(default = "//base")},
)

def _build_id_impl(ctx):
    files = depset(ctx.files.srcs, transitive = [each[_SourcesInfo].files for each in ctx.attr.deps])
    output = ctx.actions.declare_file(ctx.label.name + ".cc")
    ctx.actions.run_shell(
        inputs = files,
        outputs = [output],
        arguments = [output.path] + sorted([file.path for file in files.to_list()]),
        command = """
            id=$(cat "${@:2}" | sha256sum | cut -c1-32)
            echo "namespace kiln::api { const char* build_id() { return \\"$id\\"; } }" > "$1"
        """,
    )
    return [DefaultInfo(files = depset([output]))]

build_id = rule(
    implementation = _build_id_impl,
    attrs = {
        "deps": attr.label_list(aspects = [_sources]),
        "srcs": attr.label_list(allow_files = True),
    },
)
