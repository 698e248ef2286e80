workspace(name = "kiln")

load("//third_party:offline.bzl", "offline_repositories")
load("//third_party:toolchain.bzl", "toolchain_repository")

offline_repositories()

toolchain_repository(
    name = "toolchain",
    build_file = "//third_party:toolchain.BUILD",
)
