load("@rules_python//python:py_library.bzl", "py_library")

exports_files(
    ["__main__.py"],
    visibility = ["//distrl/bin:__pkg__"],
)

# What every layer needs.
py_library(
    name = "init",
    srcs = [
        "__init__.py",
        "errors.py",
    ],
    visibility = [":__subpackages__"],
)

# Every layer, for other projects and the tests. Each layer is visible only to those above it.
py_library(
    name = "distrl",
    srcs = [
        "__main__.py",
        "caller.py",
    ],
    data = ["py.typed"],
    visibility = ["//visibility:public"],
    deps = [
        "//distrl/api",
        "//distrl/bin",
        "//distrl/core",
    ],
)
