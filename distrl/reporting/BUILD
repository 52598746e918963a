load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "reporting",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/bin:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/algorithms",
        "//distrl/config",
        "//distrl/storage",
        "@pypi//matplotlib",
        "@pypi//numpy",
    ],
)
