load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "workers",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/launch:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/acting",
        "//distrl/cluster",
        "//distrl/config",
        "//distrl/core",
        "//distrl/export",
        "//distrl/replay",
        "//distrl/storage",
        "//distrl/system",
        "@pypi//numpy",
    ],
)
