load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "policies",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/algorithms:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/config",
        "//distrl/core",
        "//distrl/networks",
        "//distrl/ops",
        "@pypi//numpy",
        "@pypi//tensorflow",
    ],
)
