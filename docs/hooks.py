"""MkDocs hooks that let the same Markdown read well on GitHub and on the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
SOURCES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**/*.md", "docs/img/*"]


class SqlListing(File):
    """An example program, shown as a page under the path of its source."""

    def is_documentation_page(self):
        return True


def on_files(files, config):
    """Root the site at the repository, so that links between README.md and docs/ hold in both."""
    site = Files(file for file in files if file.src_dir != config.docs_dir)
    for path in (path for pattern in SOURCES for path in sorted(ROOT.glob(pattern))):
        site.append(File.generated(config, _uri(path), abs_src_path=str(path)))
    for path in sorted(ROOT.glob("examples/*.sql")):
        listing = f"# {path.name}\n\n```sql\n{path.read_text('utf-8')}```\n"
        unlisted = InclusionLevel.NOT_IN_NAV
        site.append(SqlListing.generated(config, _uri(path), content=listing, inclusion=unlisted))
    return site


def on_page_markdown(markdown, **_):
    """Undo two spellings that only GitHub and the tests understand."""
    markdown = re.sub(r"(?m)^(```\w+) notest$", r"\1", markdown)
    return re.sub(r"(?m)^\|.*", lambda row: re.sub(r"`[^`]*`", _plain_pipes, row[0]), markdown)


def _plain_pipes(code):
    return code[0].replace(r"\|", "|")


def _uri(path):
    return path.relative_to(ROOT).as_posix()
