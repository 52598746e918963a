import re

import pytest

from experiments.results_page import page
from experiments.results_page.sources import EXPERIMENTS
from tests.commands import REPOSITORY


def test_the_results_page_is_what_the_result_files_give():
    assert page.PATH.read_text(encoding="utf-8") == page.render()


def test_every_link_in_the_docs_leads_somewhere():
    broken = []
    for source in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", source.read_text()):
            target = source.parent / file if file else source
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{source.name}: {file}#{anchor}")
    assert broken == []


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["classic", "wide"])
def test_a_still_workload_differs_only_in_its_policy(name):
    def flags(stem):
        lines = (EXPERIMENTS / f"flags/{stem}.flags").read_text().splitlines()
        return {line for line in lines if line.startswith("--")}

    differing = {line.partition("=")[0] for line in flags(name) ^ flags(f"{name}_still")}
    assert differing == {"--learning_rate", "--initial_action_std"}
