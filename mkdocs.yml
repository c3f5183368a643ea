site_name: feedhorn
# The site mirrors the repository, so that each relative link works in both.
hooks: [docs/site_files.py]
use_directory_urls: false
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
theme: {name: mkdocs}

nav:
  - Home: README.md
  - Guide:
      - docs/training.md
      - docs/own-datasets.md
      - docs/subclassing.md
      - docs/migrating.md
      - docs/inputs.md
      - docs/tables.md
      - docs/sources.md
      - docs/segmentation.md
      - docs/detection.md
      - docs/augmenting.md
      - docs/libraries.md
      - docs/albumentations.md
      - docs/self-supervised.md
      - docs/splitting.md
      - docs/exploring.md
      - docs/caching.md
      - docs/distributed.md
      - docs/troubleshooting.md
  - Reference:
      - docs/reference.md
      - docs/reference-named.md
      - docs/reference-files.md
      - docs/reference-sources.md
      - docs/reference-scenes.md
      - docs/transforms.md
      - docs/datasets.md
      - docs/command-line.md
      - docs/limits.md
  - Speed:
      - docs/performance.md
      - benchmarks/README.md
  - Project:
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md

not_in_nav: benchmarks/figures/*
