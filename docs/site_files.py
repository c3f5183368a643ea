"""A MkDocs hook that gives the site the repository's own layout, with the README as its first page."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
SHOWN = "*.md LICENSE docs/*.md docs/images/* benchmarks/*.md benchmarks/figures/* examples/*.* notebooks/*.ipynb"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT).as_posix() for pattern in SHOWN.split() for path in ROOT.glob(pattern)]
    return Files(theme + [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths])
