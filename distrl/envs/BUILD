load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "envs",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/api:__pkg__",
        "//distrl/commands:__pkg__",
        "//distrl/launch:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/config",
        "//distrl/core",
        "//distrl/system",
        "@pypi//ale_py",
        "@pypi//gymnasium",
        "@pypi//imageio",
        "@pypi//mujoco",
        "@pypi//numpy",
    ],
)
