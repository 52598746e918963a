load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "acting",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/commands:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/learner:__pkg__",
        "//distrl/workers:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/config",
        "//distrl/core",
        "//distrl/monitoring",
        "//distrl/ops",
        "//distrl/system",
        "@pypi//numpy",
        "@pypi//tensorflow",
    ],
)
