load("@rules_python//python:py_library.bzl", "py_library")

# Hidden from roles, which know no algorithm.
py_library(
    name = "algorithms",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/reporting:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/config",
        "//distrl/core",
        "//distrl/networks",
        "//distrl/ops",
        "//distrl/policies",
        "//distrl/system",
        "@pypi//numpy",
        "@pypi//tensorflow",
    ],
)
