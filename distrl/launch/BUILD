load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "launch",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/commands:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/acting",
        "//distrl/algorithms",
        "//distrl/cluster",
        "//distrl/config",
        "//distrl/core",
        "//distrl/envs",
        "//distrl/learner",
        "//distrl/monitoring",
        "//distrl/networks",
        "//distrl/ops",
        "//distrl/replay",
        "//distrl/storage",
        "//distrl/system",
        "//distrl/workers",
        "@pypi//numpy",
        "@pypi//tensorflow",
    ],
)
