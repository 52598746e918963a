load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "networks",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/algorithms:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/policies:__pkg__",
        "//distrl/roles:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/core",
        "//distrl/ops",
        "@pypi//keras",
        "@pypi//numpy",
        "@pypi//tensorflow",
    ],
)
