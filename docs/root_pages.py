"""A MkDocs hook that adds the README and the changelog to the site, so that their links are checked too."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name in ("README.md", "CHANGELOG.md"):
        text = (Path(config.docs_dir).parent / name).read_text()
        files.append(File.generated(config, name, content=text.replace("](docs/", "](")))
    return files
