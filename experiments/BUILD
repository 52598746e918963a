load("@rules_python//python:py_library.bzl", "py_library")

# For the tests. The experiments themselves run from a checkout, with its own environment.
py_library(
    name = "experiments",
    testonly = True,
    srcs = glob(["**/*.py"]),
    data = glob([
        "examples/*.xml",
        "flags/*",
        "results/*.json",
        "results_page/*.md",
    ]),
    visibility = ["//tests:__pkg__"],
    deps = ["//distrl"],
)
