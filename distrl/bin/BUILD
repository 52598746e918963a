load("@rules_python//python:py_binary.bzl", "py_binary")
load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "bin",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/api:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/algorithms",
        "//distrl/commands",
        "//distrl/config",
        "//distrl/launch",
        "//distrl/monitoring",
        "//distrl/replay",
        "//distrl/reporting",
        "//distrl/storage",
        "//distrl/system",
        "@pypi//absl_py",
    ],
)

py_binary(
    name = "distrl",
    srcs = ["//distrl:__main__.py"],
    main = "//distrl:__main__.py",
    visibility = ["//visibility:public"],
    deps = [":bin"],
)

[
    py_binary(
        name = command,
        srcs = [command + ".py"],
        visibility = ["//visibility:public"],
        deps = [":bin"],
    )
    for command in [
        "actor",
        "check",
        "eval",
        "evaluator",
        "export",
        "keygen",
        "learner",
        "replay",
        "report",
        "setup",
        "status",
        "train",
    ]
]
