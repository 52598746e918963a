load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "networks",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/algorithms:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/policies:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/config",
        "//distrl/core",
        "//distrl/ops",
        "//distrl/system",
        "@pypi//keras",
        "@pypi//numpy",
        "@pypi//tensorflow",
    ],
)
