load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "storage",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/api:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/commands:__pkg__",
        "//distrl/export:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/learner:__pkg__",
        "//distrl/monitoring:__pkg__",
        "//distrl/reporting:__pkg__",
        "//distrl/workers:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/config",
        "//distrl/core",
        "//distrl/ops",
        "//distrl/system",
        "@pypi//numpy",
        "@pypi//platformdirs",
        "@pypi//tensorflow",
    ],
)
