load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "api",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/bin",
        "//distrl/config",
        "//distrl/core",
        "//distrl/envs",
        "//distrl/export",
        "//distrl/storage",
        "//distrl/system",
        "@pypi//cloudpickle",
        "@pypi//numpy",
    ],
)
