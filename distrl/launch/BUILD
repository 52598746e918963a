load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "launch",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/api:__pkg__",
        "//distrl/bin:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/algorithms",
        "//distrl/core",
        "//distrl/envs",
        "//distrl/monitoring",
        "//distrl/networks",
        "//distrl/ops",
        "//distrl/policies",
        "//distrl/replay",
        "//distrl/roles",
        "//distrl/storage",
        "@pypi//numpy",
        "@pypi//setproctitle",
        "@pypi//tensorflow",
    ],
)
