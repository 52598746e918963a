"""Writes docs/results.md and its plots from the files in experiments/results.

Run from the repository: python -m experiments.results_page
"""

from experiments.results_page import curves, page

if __name__ == "__main__":
    page.PATH.write_text(page.render(), encoding="utf-8")
    curves.draw(page.PATH.parent / "images")
    print(f"Wrote {page.PATH}")
