load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "config",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/acting:__pkg__",
        "//distrl/algorithms:__pkg__",
        "//distrl/api:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/cluster:__pkg__",
        "//distrl/commands:__pkg__",
        "//distrl/core:__pkg__",
        "//distrl/envs:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/learner:__pkg__",
        "//distrl/networks:__pkg__",
        "//distrl/policies:__pkg__",
        "//distrl/replay:__pkg__",
        "//distrl/reporting:__pkg__",
        "//distrl/storage:__pkg__",
        "//distrl/workers:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "@pypi//numpy",
    ],
)
