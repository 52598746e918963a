load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "api",
    srcs = glob(["**/*.py"]),
    visibility = ["//distrl:__pkg__"],
    deps = [
        "//distrl:init",
        "//distrl/bin",
        "//distrl/core",
        "//distrl/envs",
        "//distrl/launch",
        "//distrl/policies",
        "//distrl/storage",
        "@pypi//cloudpickle",
        "@pypi//numpy",
    ],
)
