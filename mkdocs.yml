site_name: benchgrid
theme:
  name: mkdocs
  highlightjs: false # the theme would load it from another site
plugins: [search]
hooks: [docs/root_pages.py]
exclude_docs: |
  *.py
  __pycache__/
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: README.md
  - Start:
      - install.md
      - tutorial.md
  - How to:
      - python.md
      - suites.md
      - config.md
      - variants.md
      - training.md
      - rewrites.md
      - shipping.md
      - decoding.md
      - serving.md
      - report.md
      - pull-requests.md
      - timing.md
      - gate.md
      - history.md
      - explain.md
      - audit.md
      - devices.md
      - cluster.md
      - other-tools.md
  - Concepts:
      - concepts.md
      - method.md
      - accuracy.md
      - speedups.md
      - reuse.md
      - speed.md
  - Reference:
      - commands.md
      - config-keys.md
      - columns.md
      - results.md
      - variables.md
      - glossary.md
      - CHANGELOG.md
      - development.md
  - Validation and limits: validation.md
