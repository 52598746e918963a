import re

from experiments.results_page import page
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
