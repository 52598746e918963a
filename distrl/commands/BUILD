load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "commands",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/bin:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/acting",
        "//distrl/cluster",
        "//distrl/config",
        "//distrl/core",
        "//distrl/envs",
        "//distrl/export",
        "//distrl/launch",
        "//distrl/monitoring",
        "//distrl/replay",
        "//distrl/storage",
        "//distrl/system",
        "@pypi//numpy",
    ],
)
