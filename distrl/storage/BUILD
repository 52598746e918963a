load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "storage",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/api:__pkg__",
        "//distrl/algorithms:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/envs:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/monitoring:__pkg__",
        "//distrl/networks:__pkg__",
        "//distrl/policies:__pkg__",
        "//distrl/replay:__pkg__",
        "//distrl/reporting:__pkg__",
        "//distrl/roles:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/core",
        "//distrl/ops",
        "@pypi//numpy",
        "@pypi//platformdirs",
        "@pypi//tensorflow",
    ],
)
