load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "roles",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/launch:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/core",
        "//distrl/monitoring",
        "//distrl/ops",
        "//distrl/policies",
        "//distrl/replay",
        "//distrl/storage",
        "@pypi//numpy",
        "@pypi//tensorflow",
    ],
)
