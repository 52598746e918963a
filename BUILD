# See docs/bazel.md.

alias(
    name = "distrl",
    actual = "//distrl/bin:distrl",
    visibility = ["//visibility:public"],
)

exports_files(["requirements/python3.14.txt"])

filegroup(
    name = "project_files",
    srcs = [
        "README.md",
        "pyproject.toml",
        "setup.py",
    ] + glob([
        "docs/*.md",
        "requirements/*.txt",
    ]),
    visibility = ["//tests:__pkg__"],
)
